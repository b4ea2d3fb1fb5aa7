"""`DynamicCache` and `EncoderDecoderCache`, read and built without copying a tensor.

Their constructors concatenate, which copies. So a cache is built from the attributes of a specimen that
the installed release filled itself, and an object with any other attribute does not count as plain.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, Iterable, Sequence

import torch
from torch import Tensor

from .layer import Layer
from .trees import copy_containers, tensors

if TYPE_CHECKING:
    from transformers import Cache
    from transformers.cache_utils import DynamicLayer

# `set_cache_layer` leaves this attribute on a cache that it has pruned: the columns removed from its first layer.
PRUNED = "compat_pruned"


@lru_cache(maxsize=None)
def _cache_utils() -> Any:
    from transformers import cache_utils

    return cache_utils


@lru_cache(maxsize=None)
def _plain_forms() -> tuple[Any, dict[str, Any], Any, dict[str, Any]]:
    """The class and the attributes of a plain cache, and those of its layers where it has layers."""
    specimen = _cache_utils().DynamicCache()
    token = torch.zeros(1, 1, 1, 1, device="cpu")
    specimen.update(token, token, 0)
    layer = vars(specimen).get("layers", [specimen])[0]
    return type(specimen), vars(specimen), type(layer), vars(layer)


def _as_layers(pairs: Iterable[tuple[Any, Any]]) -> list[Layer] | None:
    layers = []
    for keys, values in pairs:
        if not isinstance(keys, Tensor) or keys.dim() != 4:
            return None
        layers.append(Layer(keys, values))
    return layers


def without_pruning_count(native: Cache) -> tuple[Cache, int | None]:
    """A shallow copy that lacks the count, and the count. It is None for a cache that was not pruned."""
    if PRUNED not in getattr(native, "__dict__", ()):
        return native, None
    clean = object.__new__(type(native))
    vars(clean).update(vars(native))
    return clean, vars(clean).pop(PRUNED)


def _read(native: Cache, container: str) -> list[Layer] | None:
    if type(native).__name__ == "EncoderDecoderCache":
        own, cross = _read(native.self_attention_cache, container), _read(native.cross_attention_cache, container)
        if not own or not cross or len(own) != len(cross):
            return None
        return [Layer(*first.tensors, *second.tensors) for first, second in zip(own, cross)]
    attributes = getattr(native, "__dict__", {})
    if container not in attributes:
        return None
    cache_class, cache_attributes, layer_class, layer_attributes = _plain_forms()
    if type(native) is not cache_class or attributes.keys() != cache_attributes.keys():
        return None
    if attributes.get("offloading") or attributes.get("cache_processor") is not None:
        return None
    if container == "key_cache":
        return _as_layers(zip(native.key_cache, native.value_cache))
    pairs = []
    for layer in native.layers:
        # Read before the type check: reading turns a layer with a shared prefix back into a plain one.
        pairs.append((getattr(layer, "keys", None), getattr(layer, "values", None)))
        if type(layer) is not layer_class or vars(layer).keys() != layer_attributes.keys():
            return None
    return _as_layers(pairs)


def read_layers(native: Cache, batch: int | None) -> list[Layer] | None:
    return _read(native, "layers")


def read_key_cache(native: Cache, batch: int | None) -> list[Layer] | None:
    return _read(native, "key_cache")


def layers_within(native: Cache, strictly: bool = False) -> list[Layer] | None:
    """The keys and values in a cache object of any class. `strictly` asks that it holds no other state."""
    if hasattr(native, "self_attention_cache"):
        own, cross = (
            layers_within(half, strictly) for half in (native.self_attention_cache, native.cross_attention_cache)
        )
        if not own or not cross:  # decoder-only models of 4.57 leave the second half empty
            return own
        return [Layer(*first.tensors, *second.tensors) for first, second in zip(own, cross)]
    attributes = getattr(native, "__dict__", {})
    if "layers" in attributes:
        layers = _as_layers((getattr(layer, "keys", None), getattr(layer, "values", None)) for layer in native.layers)
    else:
        layers = _as_layers(zip(attributes.get("key_cache", ()), attributes.get("value_cache", ())))
    if layers and strictly:
        own_ids = {id(tensor) for layer in layers for tensor in layer.tensors}
        return layers if all(id(tensor) in own_ids or tensor.numel() <= 1 for tensor in tensors(native)) else None
    return layers or None


def full_layer_lengths(native: Cache) -> set[int]:
    """The lengths of those layers of a cache object that are meant to hold every token."""
    layers = getattr(getattr(native, "self_attention_cache", native), "layers", ())
    plain = [layer.keys for layer in layers if type(layer).__name__ == "DynamicLayer"]
    return {keys.shape[2] for keys in plain if keys is not None and keys.dim() == 4}


def write(layers: Sequence[Layer]) -> Cache:
    own = _dynamic_cache(layers)
    if layers[0].cross_keys is None:
        return own
    return _cache_utils().EncoderDecoderCache(own, _dynamic_cache([Layer(*layer.tensors[2:]) for layer in layers]))


def empty_cache(seq2seq: bool) -> Cache:
    classes = _cache_utils()
    return (
        classes.EncoderDecoderCache(classes.DynamicCache(), classes.DynamicCache())
        if seq2seq
        else classes.DynamicCache()
    )


def _dynamic_cache(layers: Sequence[Layer]) -> Cache:
    cache_class, cache_attributes, layer_class, layer_attributes = _plain_forms()
    cache: Cache = object.__new__(cache_class)
    attributes = vars(cache)
    if "layers" in cache_attributes:
        attributes.update(cache_attributes, layers=[])
        for keys, values, _, _ in layers:
            layer: DynamicLayer = object.__new__(layer_class)
            own = layer.__dict__ = layer_attributes.copy()
            own["keys"], own["values"] = keys, values
            if "device" in own:
                own["device"] = keys.device
            if "dtype" in own:
                own["dtype"] = keys.dtype
            cache.layers.append(layer)
        return cache
    attributes.update(copy_containers(cache_attributes))  # 4.44 to 4.49 make it a Module, with registries of its own
    attributes.update(key_cache=[layer.keys for layer in layers], value_cache=[layer.values for layer in layers])
    for counter in ("seen_tokens", "_seen_tokens"):
        if counter in attributes:
            attributes[counter] = layers[0].keys.shape[2]
    return cache
