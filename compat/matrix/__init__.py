"""From `matrix.yaml` to nox sessions, one for each set of real installs. Never imports torch."""

from .cells import Cell, Matrix
from .planning import read_matrix

__all__ = ["Cell", "Matrix", "read_matrix"]
