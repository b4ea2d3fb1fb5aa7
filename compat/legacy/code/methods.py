"""Methods that every model had."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

import torch
from torch import Tensor

from ..fixes import mark_used

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def get_head_mask(
    self: PreTrainedModel, head_mask: Tensor | None, num_hidden_layers: int, is_attention_chunked: bool = False
) -> Tensor | list[None]:
    mark_used("model-methods")
    if head_mask is None:
        return [None] * num_hidden_layers
    by_layer = head_mask.expand(num_hidden_layers, -1)[:, None, :, None, None].to(self.dtype)
    return by_layer.unsqueeze(-1) if is_attention_chunked else by_layer


def get_extended_attention_mask(
    self: PreTrainedModel,
    attention_mask: Tensor,
    input_shape: Sequence[int],
    device: object = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    if attention_mask.dim() == 2 and getattr(self.config, "is_decoder", False):
        attention_mask = create_extended_attention_mask_for_decoder(input_shape, attention_mask)[:, 0]
    return _additive(attention_mask, dtype or self.dtype)


def invert_attention_mask(self: PreTrainedModel, encoder_attention_mask: Tensor) -> Tensor:
    return _additive(encoder_attention_mask, self.dtype)


def create_extended_attention_mask_for_decoder(
    input_shape: Sequence[int], attention_mask: Tensor, device: object = None
) -> Tensor:
    keys = torch.arange(attention_mask.shape[1], device=attention_mask.device)
    return (keys <= keys[-input_shape[1] :, None]).to(attention_mask.dtype) * attention_mask[:, None, None]


def _additive(mask: Tensor, dtype: torch.dtype) -> Tensor:
    mark_used("model-methods")
    visible = mask[:, None] if mask.dim() == 3 else mask[:, None, None]
    return (1.0 - visible.to(dtype)) * torch.finfo(dtype).min


METHODS = {
    "get_head_mask": get_head_mask,
    "get_extended_attention_mask": get_extended_attention_mask,
    "invert_attention_mask": invert_attention_mask,
    "create_extended_attention_mask_for_decoder": staticmethod(create_extended_attention_mask_for_decoder),
}
