"""Small wrappers of torch."""

from __future__ import annotations

import torch
from torch import Tensor

from ...torch.arithmetic import floor_divide


def torch_int_div(tensor1: Tensor, tensor2: Tensor | int) -> Tensor:
    return floor_divide(tensor1, tensor2)


def isin_mps_friendly(elements: Tensor, test_elements: Tensor | int) -> Tensor:
    wanted = torch.as_tensor(test_elements, device=elements.device).flatten()
    return (elements.unsqueeze(-1) == wanted).any(-1)


def dtype_byte_size(dtype: torch.dtype) -> float:
    """A boolean counts as one bit, as it did upstream."""
    return 1 / 8 if dtype == torch.bool else torch.empty(0, dtype=dtype).element_size()
