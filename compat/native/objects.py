"""`DynamicCache` and `EncoderDecoderCache`, read and built without copying a tensor.

Their constructors concatenate, which copies. So a cache is built from the attributes of a specimen that
the installed release filled itself, and an object with any other attribute does not count as plain.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Sequence

import torch
from torch import Tensor

from .layer import Layer
from .trees import copy_containers, tensors


@lru_cache(maxsize=None)
def _cache_utils() -> Any:
    from transformers import cache_utils

    return cache_utils


@lru_cache(maxsize=None)
def _specimen() -> Any:
    cache = _cache_utils().DynamicCache()
    token = torch.zeros(1, 1, 1, 1, device="cpu")
    cache.update(token, token, 0)
    return cache


def _is_like(candidate: Any, specimen: Any) -> bool:
    return type(candidate) is type(specimen) and vars(candidate).keys() == vars(specimen).keys()


def _is_plain_cache(native: Any, container: str) -> bool:
    attributes = getattr(native, "__dict__", ())
    return (
        container in attributes
        and _is_like(native, _specimen())
        and not getattr(native, "offloading", False)
        and getattr(native, "cache_processor", None) is None
    )


def _as_layers(pairs: Any) -> list[Layer] | None:
    layers = [Layer(keys, values) for keys, values in pairs]
    return layers if all(isinstance(layer.keys, Tensor) and layer.keys.dim() == 4 for layer in layers) else None


def _read(native: Any, container: str) -> list[Layer] | None:
    if type(native).__name__ == "EncoderDecoderCache":
        own, cross = _read(native.self_attention_cache, container), _read(native.cross_attention_cache, container)
        if not own or not cross or len(own) != len(cross):
            return None
        return [Layer(*first.tensors, *second.tensors) for first, second in zip(own, cross)]
    if not _is_plain_cache(native, container):
        return None
    if container == "key_cache":
        return _as_layers(zip(native.key_cache, native.value_cache))
    specimen = _specimen().layers[0]
    if not all(_is_like(layer, specimen) for layer in native.layers):
        return None
    return _as_layers((layer.keys, layer.values) for layer in native.layers)


def read_layers(native: Any, batch: int | None) -> list[Layer] | None:
    return _read(native, "layers")


def read_key_cache(native: Any, batch: int | None) -> list[Layer] | None:
    return _read(native, "key_cache")


def layers_within(native: Any, strictly: bool = False) -> list[Layer] | None:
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


def write(layers: Sequence[Layer]) -> Any:
    own = _dynamic_cache([(layer.keys, layer.values) for layer in layers])
    if layers[0].cross_keys is None:
        return own
    return _cache_utils().EncoderDecoderCache(own, _dynamic_cache([layer.tensors[2:] for layer in layers]))


def empty_cache(seq2seq: bool) -> Any:
    classes = _cache_utils()
    return (
        classes.EncoderDecoderCache(classes.DynamicCache(), classes.DynamicCache())
        if seq2seq
        else classes.DynamicCache()
    )


def _dynamic_cache(pairs: Sequence[tuple[Tensor, ...]]) -> Any:
    specimen = _specimen()
    cache = object.__new__(type(specimen))
    attributes = vars(cache)
    attributes.update(vars(specimen))
    if "layers" in attributes:
        attributes["layers"] = [_dynamic_layer(specimen.layers[0], *pair) for pair in pairs]
        return cache
    attributes.update(copy_containers(attributes))  # 4.44 to 4.49 make it a Module, with registries of its own
    attributes["key_cache"], attributes["value_cache"] = map(list, zip(*pairs))
    for counter in ("seen_tokens", "_seen_tokens"):
        if counter in attributes:
            attributes[counter] = pairs[0][0].shape[2]
    return cache


def _dynamic_layer(specimen: Any, keys: Tensor, values: Tensor) -> Any:
    layer = object.__new__(type(specimen))
    attributes = layer.__dict__ = {**vars(specimen), "keys": keys, "values": values}
    if "device" in attributes:
        attributes["device"] = keys.device
    if "dtype" in attributes:
        attributes["dtype"] = keys.dtype
    return layer
