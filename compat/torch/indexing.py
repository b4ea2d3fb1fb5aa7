"""Indexing by a list, which torch reads as a tuple or as one index by rules that it has announced to change."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError


def index(x: Tensor, key: Any) -> Tensor:
    """Index a tensor, with one meaning on every release and no warning.

    Args:
        x: The tensor.
        key: Any index. A flat list of integers or booleans is one index, and any other list is read as a tuple.

    Returns:
        `x[key]`.

    Raises:
        InputError: `key` is a string, which suggests that `x` was meant to be a mapping.
    """
    if isinstance(key, str):
        raise InputError(
            f"The key {key!r} is a string, so a tensor of shape {list(x.shape)} stands where a mapping was expected. "
            "compat.encode_chat and compat.as_inputs give a mapping on every release."
        )
    is_tuple = isinstance(key, tuple) or (isinstance(key, list) and not all(map(_is_scalar, key)))
    return x[tuple(map(_one_axis, key if is_tuple else [key]))]


def _is_scalar(item: object) -> bool:
    return isinstance(item, int) or (not isinstance(item, Tensor) and getattr(item, "shape", None) == ())


def _one_axis(item: object) -> Any:
    # torch 1.x takes no int32 index.
    return item.long() if isinstance(item, Tensor) and item.dtype == torch.int32 else item
