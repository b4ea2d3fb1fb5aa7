"""A sliding window over a cache of every token, for layers that expect a preallocated cache of the window alone.

Gemma 2, Gemma 3 and Cohere 2 have such layers to 4.51: each cuts the mask down to that cache's columns.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .shallow_clone import shallow_clone

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def layers_that_cut_the_mask(model: nn.Module) -> list[nn.Module]:
    return [
        module
        for module in model.modules()
        if vars(module).get("is_sliding") and vars(module).get("sliding_window") and "self_attn" in module._modules
    ]


def with_window_in_mask(model: nn.Module) -> PreTrainedModel:
    """A clone whose layers leave the mask whole, and hide what lies before the window."""
    clone = shallow_clone(model, share_leaves=True)
    for layer in layers_that_cut_the_mask(clone):
        vars(layer)["is_sliding"] = False
        hook = partial(_hide_before_window, vars(layer)["sliding_window"])
        layer.get_submodule("self_attn").register_forward_pre_hook(hook, prepend=True, with_kwargs=True)
    return clone


def _hide_before_window(
    window: int, attention: nn.Module, args: tuple[object, ...], keywords: dict[str, Any]
) -> tuple[tuple[object, ...], dict[str, Any]] | None:
    mask = keywords.get("attention_mask")
    if mask is None or mask.dim() != 4:  # flash attention applies the window itself
        return None
    queries, keys = mask.shape[2:]
    is_before = torch.ones(queries, keys, dtype=torch.bool, device=mask.device).tril(keys - queries - window)
    return args, {**keywords, "attention_mask": mask.masked_fill(is_before, torch.finfo(mask.dtype).min)}
