"""torch calls with one meaning on every release."""

from .indexing import index

__all__ = ["index"]
