"""Whether `torch.export` is tracing the caller, so that tensors have no values to read."""

from __future__ import annotations

from typing import Callable

import torch

is_exporting: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_exporting", bool)
