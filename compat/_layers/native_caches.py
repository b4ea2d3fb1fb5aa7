"""Upstream's cache objects, for attention layers that users write themselves."""

from __future__ import annotations

import inspect
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .._probes.versions import versions
from ..errors import InputError, UnsupportedError

_FIXED_WINDOWS = ("HybridCache", "HybridChunkedCache", "SlidingWindowCache")


def cache_length(native: Any, layer: int | None = None) -> int:
    """The number of tokens that the cache has seen; 0 for None.

    Inside a forward pass, name the `layer`: those before it already hold the new tokens.
    """
    if native is None:
        return 0
    if isinstance(native, (tuple, list)):
        return _tuple_length(native, layer or 0)
    if not hasattr(native, "get_seq_length"):
        if isinstance(getattr(native, "length", None), int):  # a KVCache
            return int(native.length)
        raise InputError(f"A {type(native).__name__} keeps no count of its tokens. Use compat.forward's cache.")
    own = getattr(native, "self_attention_cache", native)
    slots = _uncounted_slots(own, layer or 0)
    if slots is None:
        return int(own.get_seq_length() if layer is None else own.get_seq_length(layer))
    filled = int(slots[0, 0].any(-1).sum())
    if filled == slots.shape[2] and _slides(own, slots):
        raise UnsupportedError(
            f"With {versions}, a {type(own).__name__} does not count past its window. Use the cache_position that the "
            "layer is given, and pass it to compat.update_cache."
        )
    return filled


def update_cache(
    native: Any, keys: Tensor, values: Tensor, layer: int, cache_position: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Add `[batch, heads, new tokens, dim]` keys and values to a layer, in place, and give those to attend to.

    With no cache they come back as they are. A fixed-size cache gives all its slots; the model's mask hides the rest.
    """
    if native is None:
        return keys, values
    own = getattr(native, "self_attention_cache", native)
    if not (hasattr(own, "update") and hasattr(own, "get_seq_length")):
        raise InputError(
            f"update_cache needs the cache object that a layer is given, from transformers 4.36, not a "
            f"{type(native).__name__}."
        )
    if keys.dim() != 4 or keys.shape[:3] != values.shape[:3]:
        shapes = f"{list(keys.shape)} and {list(values.shape)}"
        raise InputError(f"keys and values must both be [batch, heads, new tokens, dim], not {shapes}.")
    extra = []
    if _takes_positions(own.__class__):  # to 5.3, where a static cache without them overwrites its first slots
        if cache_position is None:
            start = cache_length(own, layer)
            cache_position = torch.arange(start, start + keys.shape[2], device=keys.device)
        slots = _uncounted_slots(own, layer)
        window = slots.shape[2] if slots is not None and _slides(own, slots) else None
        extra = [{"cache_position": cache_position, "sliding_window": window}]
    all_keys, all_values = own.update(keys, values, layer, *extra)
    return all_keys, all_values


@lru_cache(maxsize=None)
def _takes_positions(cache_class: Any) -> bool:
    return "cache_kwargs" in inspect.signature(cache_class.update).parameters


def _uncounted_slots(native: Any, layer: int) -> Any:
    """The keys of a fixed-size layer that may slide. Before 4.56 their filled slots are the only count."""
    layers = getattr(native, "layers", None)
    if layers is not None:
        own: Any = layers[layer] if layer < len(layers) else None
        return own.keys if getattr(own, "is_sliding", False) and not hasattr(own, "cumulative_length") else None
    is_fixed = any(owner.__name__ in _FIXED_WINDOWS for owner in type(native).__mro__)
    return native.key_cache[layer] if is_fixed and layer < len(native.key_cache) else None


def _slides(native: Any, slots: Tensor) -> bool:
    """A hybrid cache from before 4.54 also has full layers, which are its longest."""
    if hasattr(native, "layers") or type(native).__name__ == "SlidingWindowCache":
        return True
    return bool(slots.shape[2] < native.max_cache_len)


def _tuple_length(layers: Any, layer: int) -> int:
    if layer >= len(layers):
        return 0
    values = layers[layer][1] if isinstance(layers[layer], (tuple, list)) else layers[layer]
    if not isinstance(values, Tensor):
        raise InputError("This cache's layout needs its model: use compat.KVCache.from_native(cache, model).length.")
    return int(values.shape[-2])
