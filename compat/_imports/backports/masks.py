"""Additive masks of shape [batch, 1, queries, keys]: zero where a token may look, else the dtype's lowest value."""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor


def _expand_mask(mask: Tensor, dtype: torch.dtype, tgt_len: int | None = None) -> Tensor:
    batch, keys = mask.shape
    return _additive((mask != 1)[:, None, None].expand(batch, 1, keys if tgt_len is None else tgt_len, keys), dtype)


def _make_causal_mask(
    input_ids_shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device | str | None = None,
    past_key_values_length: int = 0,
) -> Tensor:
    batch, queries = input_ids_shape
    keys = torch.arange(past_key_values_length + queries, device=device)
    return _additive(keys > keys[past_key_values_length:, None], dtype).expand(batch, 1, -1, -1)


def _additive(hidden: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros(hidden.shape, dtype=dtype, device=hidden.device).masked_fill(hidden, torch.finfo(dtype).min)
