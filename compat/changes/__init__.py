"""What upstream changed, and in which release. Imports neither torch nor transformers."""

from .record import Change
from .records import CHANGES, changes_between

__all__ = ["CHANGES", "Change", "changes_between"]
