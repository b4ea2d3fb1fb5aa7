"""The experiments behind the features that need torch alone."""

from __future__ import annotations

import torch

from .features import Fact
from .isolation import isolated


def list_index_is_tuple() -> Fact:
    shape = isolated(lambda: list(torch.zeros(3, 3)[[[0, 1], [1, 2]]].shape))
    return Fact(shape == [2], f"x[[[0, 1], [1, 2]]] on a 3 by 3 tensor had the shape {shape}")
