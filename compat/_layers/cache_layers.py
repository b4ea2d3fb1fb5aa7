"""Reading and replacing one layer's keys and values in a native cache."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence, Union

import torch
from torch import Tensor

from .._kv.dynamic_cache import PRUNED
from ..errors import InputError, UnsupportedError
from .native_caches import cache_length

if TYPE_CHECKING:
    from transformers import Cache

NativeCache = Union["Cache", Sequence[Sequence[Tensor]]]


def cache_layer(native: NativeCache, layer: int) -> tuple[Tensor, Tensor]:
    """Read the self-attention keys and values that one layer of a native cache holds.

    Args:
        native: A cache object, tuples, or the `cache` of a hook's call.
        layer: The layer's index.

    Returns:
        Keys and values as [batch, heads, length, dim]. They leave out a static cache's empty slots, and a quantized
        cache's are dequantized. Do not write to them.

    Raises:
        InputError: That layer holds no keys and values, or holds them in a layout that only its model knows.
    """
    return _storage(native, layer).read()


def set_cache_layer(native: NativeCache, layer: int, keys: Tensor, values: Tensor) -> None:
    """Replace the self-attention keys and values of one layer of a native cache, in place.

    Args:
        native: A cache object, a list of pairs, or the `cache` of a hook's call.
        layer: The layer's index.
        keys: As [batch, heads, length, dim]. With fewer columns than it holds, the layer is pruned.
        values: Likewise.

    Raises:
        InputError: A tensor does not fit the layer, or `native` is a tuple, which cannot be changed.
        UnsupportedError: The length differs, and the layer is static or slides.
    """
    storage = _storage(native, layer)
    held = storage.read()
    for name, new, old in zip(("keys", "values"), (keys, values), held):
        shape = [*old.shape[:2], keys.shape[2] if isinstance(keys, Tensor) and keys.dim() == 4 else -1, old.shape[3]]
        if not isinstance(new, Tensor) or list(new.shape) != shape or not 0 < shape[2] <= old.shape[2]:
            raise InputError(
                f"{name} must have the shape {list(old.shape)}, or fewer columns that are as many for keys and values, "
                f"not {list(new.shape) if isinstance(new, Tensor) else type(new).__name__}."
            )
    removed = held[0].shape[2] - keys.shape[2]
    if removed and not storage.can_shrink:
        raise UnsupportedError(
            f"Layer {layer} of this {type(native).__name__} is static or slides, so it must keep its "
            f"{held[0].shape[2]} columns. Only the full-attention layers of a dynamic cache can be pruned."
        )
    storage.write(keys.to(held[0]), values.to(held[1]))
    if removed and hasattr(native, "get_seq_length"):
        vars(native)[PRUNED] = vars(native).get(PRUNED, 0) + (0 if layer else removed)


class _Storage:
    """A layer that is two tensors: attributes of a layer object from 4.54, and entries of two lists before."""

    def __init__(self, native: Cache, index: int) -> None:
        self.native, self.index = native, index
        self.layer: Any = None if "key_cache" in vars(native) else native.layers[index]

    @property
    def can_shrink(self) -> bool:
        return not getattr(self.layer, "is_sliding", False)

    def stored(self) -> tuple[Tensor, Tensor]:
        if self.layer is None:
            return self.native.key_cache[self.index], self.native.value_cache[self.index]
        return getattr(self.layer, "keys", None), getattr(self.layer, "values", None)  # type: ignore[return-value]

    def read(self) -> tuple[Tensor, Tensor]:
        return _checked(self.stored(), self.index)

    def write(self, keys: Tensor, values: Tensor) -> None:
        if self.layer is None:
            self.native.key_cache[self.index], self.native.value_cache[self.index] = keys, values
        else:
            self.layer.keys, self.layer.values = keys, values


class _Preallocated(_Storage):
    can_shrink = False

    def read(self) -> tuple[Tensor, Tensor]:
        keys, values = super().read()
        try:
            length = cache_length(self.native, self.index)
        except UnsupportedError:  # a full window, on a release that does not count past it
            return keys, values
        return _checked((keys[:, :, :length], values[:, :, :length]), self.index)

    def write(self, keys: Tensor, values: Tensor) -> None:
        for slots, new in zip(self.read(), (keys, values)):
            slots.copy_(new.clone())  # it may be a view of these slots


class _QuantizedLayer(_Storage):
    """From 4.56. Its latest tokens may not be quantized yet."""

    def read(self) -> tuple[Tensor, Tensor]:
        layer = self.layer
        older = layer._dequantize(layer._quantized_keys), layer._dequantize(layer._quantized_values)
        if hasattr(layer, "_apply_pending_reorder"):  # beam search
            older = layer._apply_pending_reorder(*older)
        return _joined(older, self.stored())

    def write(self, keys: Tensor, values: Tensor) -> None:
        empty = {"keys": None, "is_initialized": False, "cumulative_length": 0, "_pending_beam_idx": None}
        vars(self.layer).update({name: value for name, value in empty.items() if name in vars(self.layer)})
        self.layer.update(keys, values)


class _QuantizedLists(_Storage):
    """To 4.55: lists on the cache, or from 4.54 on its processor."""

    @property
    def owner(self) -> Any:
        return getattr(self.native, "cache_processor", None) or self.native

    def lists(self) -> list[list[object]]:
        return [item for name, item in sorted(vars(self.owner).items()) if name.startswith("_quantized_")]

    def read(self) -> tuple[Tensor, Tensor]:
        return _joined([self.owner._dequantize(part[self.index]) for part in self.lists()], self.stored())

    def write(self, keys: Tensor, values: Tensor) -> None:
        owner = self.owner
        for part, new, axis in zip(self.lists(), (keys, values), (owner.axis_key, owner.axis_value)):
            part[self.index] = owner._quantize(new.contiguous(), axis=axis)
        super().write(keys.new_zeros(0), values.new_zeros(0))
        if self.layer is not None:
            owner.erased_length = keys.shape[2]
        elif not self.index:
            owner._seen_tokens = keys.shape[2]


class _Pairs:
    can_shrink = True

    def __init__(self, pairs: Sequence[Sequence[Tensor]], index: int) -> None:
        self.pairs, self.index = pairs, index

    def read(self) -> tuple[Tensor, Tensor]:
        pair = self.pairs[self.index]
        if pair is not None and not (len(pair) >= 2 and pair[0].dim() == pair[1].dim() == 4):
            raise InputError(
                "This cache's layout needs its model: use compat.KVCache.from_native(cache, model).layers."
            )
        return _checked(pair or (None, None), self.index)

    def write(self, keys: Tensor, values: Tensor) -> None:
        if not isinstance(self.pairs, list):
            raise InputError("A tuple cannot be changed in place. Pass list(cache), which the model takes too.")
        self.pairs[self.index] = (keys, values, *self.pairs[self.index][2:])


def _storage(native: NativeCache, index: int) -> _Storage | _Pairs:
    own: Any = getattr(native, "self_attention_cache", native)
    attributes = getattr(own, "__dict__", {})
    entries = own if isinstance(own, (tuple, list)) else attributes.get("key_cache", attributes.get("layers"))
    if entries is None:
        raise InputError(f"native must be a cache of keys and values that a model uses, not {type(native).__name__}.")
    if not 0 <= index < len(entries):
        raise InputError(f"This cache holds no layer {index}: it has {len(entries)} so far.")
    if entries is own:
        return _Pairs(own, index)
    layer = own if "key_cache" in attributes else entries[index]
    if hasattr(attributes.get("cache_processor") or (own if layer is own else None), "_dequantize"):
        return _QuantizedLists(own, index)
    if getattr(layer, "_quantized_keys", None) is not None:
        return _QuantizedLayer(own, index)
    if "SinkCache" in type(own).__name__:
        raise InputError("A SinkCache rotates its keys as they move, so its layers cannot be read or replaced alone.")
    is_fixed = vars(layer).keys() & {"max_cache_len", "_max_cache_len"}
    return (_Preallocated if is_fixed else _Storage)(own, index)


def _checked(pair: Sequence[Tensor | None], index: int) -> tuple[Tensor, Tensor]:
    keys, values = pair[:2]
    if not isinstance(keys, Tensor) or values is None or keys.dim() != 4 or not keys.shape[2]:
        raise InputError(f"Layer {index} of this cache holds no keys and values: it has not run yet, or is recurrent.")
    return keys, values


def _joined(older: Sequence[Tensor], latest: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    keys, values = (torch.cat([old, new], 2) if new.dim() == 4 else old for old, new in zip(older, latest))
    return keys, values
