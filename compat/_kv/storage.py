"""Tensors as views of their storage."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterable

import torch
from torch import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


def held_bytes(tensors: Iterable[Tensor]) -> int:
    """The memory that these tensors keep alive, with shared storage counted once."""
    sizes = {}
    for tensor in tensors:
        storage = storage_of(tensor)
        sizes[tensor.device, storage.data_ptr()] = storage.size() * storage.element_size()
    return sum(sizes.values())


def stack_pair(first: Tensor, second: Tensor) -> Tensor:
    """`torch.stack([first, second])`, as a view if both are cut from one tensor."""
    gap = int(second.storage_offset()) - int(first.storage_offset())
    # Autograd would credit the whole view to `first`, so tensors with gradients are copied.
    if (
        gap >= 0
        and not (first.requires_grad or second.requires_grad)
        and first.shape == second.shape
        and first.stride() == second.stride()
        and storage_of(first).data_ptr() == storage_of(second).data_ptr()
    ):
        return first.as_strided((2, *first.shape), (gap, *first.stride()))
    return torch.stack([first, second])


def storage_of(tensor: Tensor) -> Any:
    # torch 2.0 added untyped storage, and warns when the typed one is used.
    return tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else tensor.storage()  # type: ignore[no-untyped-call]


def from_bfloat16_bits(array: NDArray[Any]) -> Tensor:
    """NumPy has no bfloat16, so such numbers travel as 16-bit integers: the upper halves of float32."""
    return torch.from_numpy((array.astype("<i4") << 16).view("<f4")).to(torch.bfloat16)
