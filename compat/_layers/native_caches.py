"""Upstream's cache objects, for attention layers that users write themselves."""

from __future__ import annotations

import inspect
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Sequence

import torch
from torch import Tensor

from .._probes.versions import versions
from ..errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from transformers import Cache
    from transformers.cache_utils import DynamicLayer

_FIXED_WINDOWS = ("HybridCache", "HybridChunkedCache", "SlidingWindowCache")


def cache_length(native: Any, layer: int | None = None) -> int:
    """Count the tokens that a cache has seen.

    Args:
        native: A cache object, tuples, a `KVCache` or None.
        layer: The layer to ask. Name it inside a forward pass, where the layers before it already hold the new tokens.

    Returns:
        The count, which is 0 for None.

    Raises:
        InputError: This kind of cache keeps no count.
        UnsupportedError: The cache is a full sliding one of fixed size, on a release before 4.56.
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
    native: Cache | None, keys: Tensor, values: Tensor, layer: int, cache_position: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Add keys and values to one layer of a cache object, in place.

    Args:
        native: The cache that the layer was given, or None.
        keys: The new keys, as [batch, heads, new tokens, dim].
        values: The new values, likewise.
        layer: The layer's index.
        cache_position: The new tokens' positions. Only a full sliding cache of fixed size needs them, before 4.56.

    Returns:
        The keys and values to attend to: the given ones without a cache, and all the slots of a fixed-size cache.

    Raises:
        InputError: `native` is not a cache object, or a tensor has the wrong shape.
        UnsupportedError: `cache_position` is needed, and was not given.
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
def _takes_positions(cache_class: type[Cache]) -> bool:
    return "cache_kwargs" in inspect.signature(cache_class.update).parameters


def _uncounted_slots(native: Cache, layer: int) -> Tensor | None:
    """The keys of a fixed-size layer that may slide. Before 4.56 their filled slots are the only count."""
    layers = getattr(native, "layers", None)
    if layers is not None:
        own: DynamicLayer = layers[layer] if layer < len(layers) else None
        return own.keys if getattr(own, "is_sliding", False) and not hasattr(own, "cumulative_length") else None
    is_fixed = any(owner.__name__ in _FIXED_WINDOWS for owner in type(native).__mro__)
    return native.key_cache[layer] if is_fixed and layer < len(native.key_cache) else None


def _slides(native: Cache, slots: Tensor) -> bool:
    """A hybrid cache from before 4.54 also has full layers, which are its longest."""
    if hasattr(native, "layers") or type(native).__name__ == "SlidingWindowCache":
        return True
    return bool(slots.shape[2] < native.max_cache_len)


def _tuple_length(layers: Sequence[Any], layer: int) -> int:
    if layer >= len(layers):
        return 0
    values = layers[layer][1] if isinstance(layers[layer], (tuple, list)) else layers[layer]
    if not isinstance(values, Tensor):
        raise InputError("This cache's layout needs its model: use compat.KVCache.from_native(cache, model).length.")
    return int(values.shape[-2])
