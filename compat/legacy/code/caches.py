"""Cache objects that also have the methods of 4.36 to 4.57."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Iterator, MutableSequence, Sequence

from torch import Tensor
from transformers import cache_utils

from ..._kv import dynamic_cache
from ..._kv.layer import Layer
from ..external_code import is_library
from ..fixes import mark_used

if TYPE_CHECKING:
    from transformers import Cache


def _asked_by_library() -> bool:
    return is_library(sys._getframe(2).f_globals.get("__name__", ""))


class _Tensors(MutableSequence[Tensor]):
    """`key_cache` or `value_cache`, as a view of the layers."""

    def __init__(self, cache: Cache, name: str) -> None:
        self._cache, self._name = cache, name

    def _filled(self) -> list[Any]:
        return [layer for layer in self._cache.layers if getattr(layer, self._name, None) is not None]

    def __len__(self) -> int:
        return len(self._filled())

    def __getitem__(self, index: Any) -> Any:
        return [getattr(layer, self._name) for layer in self._filled()][index]

    def __setitem__(self, index: Any, tensor: Any) -> None:
        setattr(self._filled()[index], self._name, tensor)

    def __delitem__(self, index: Any) -> None:
        del self._cache.layers[index]

    def insert(self, index: int, tensor: Tensor) -> None:
        """Only at the end, as `append` does."""
        if index == len(self._cache.layers):
            self._cache.layers.append(cache_utils.DynamicLayer())
        vars(self._cache.layers[index]).update({self._name: tensor}, is_initialized=True, device=tensor.device)


class OldCache(cache_utils.Cache):  # type: ignore[misc]
    """Where the old meaning and the new conflict, transformers' own calls get the new."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        classes = type(self).__mro__
        is_bare = classes[classes.index(OldCache) + 1] is cache_utils.Cache and not (args or kwargs)
        if is_bare and hasattr(cache_utils, "DynamicLayer"):
            kwargs = {"layers": []}
        kwargs.pop("num_hidden_layers", None)
        super().__init__(*(argument for argument in args if not isinstance(argument, int)), **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Not properties, because subclasses keep lists and counts of their own under these names."""
        if name == "layers":  # of a subclass that never calls `__init__`
            return []
        if name in ("key_cache", "value_cache"):
            mark_used("cache-api")
            return _Tensors(self, name[: -len("_cache")] + "s")
        if name in ("seen_tokens", "_seen_tokens"):
            mark_used("cache-api")
            return vars(self).get("_seen_tokens") or self.get_seq_length()
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _capacity(self) -> int | None:
        sizes = (getattr(layer, "max_cache_len", None) for layer in self.layers)
        return max(filter(None, sizes), default=None) or vars(self).get("max_cache_len")

    def get_max_length(self, *args: object) -> object:
        return super().get_max_length(*args) if _asked_by_library() else self._capacity()

    def get_max_cache_shape(self, *args: object) -> object:
        return super().get_max_cache_shape(*args) if _asked_by_library() else self._capacity()

    def get_usable_length(self, new_seq_length: int, layer_idx: int = 0) -> object:
        mark_used("cache-api")
        capacity, length = self._capacity(), self.get_seq_length(layer_idx)
        return length if capacity is None else min(length, capacity - new_seq_length)

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return self.to_legacy_cache()[index]

    def __len__(self) -> int:
        return int(super().__len__()) if self.layers and _asked_by_library() else len(self.key_cache)

    def __iter__(self) -> Iterator[Any]:
        return iter(super().__iter__() if self.layers and _asked_by_library() else self.to_legacy_cache())

    def to_legacy_cache(self) -> tuple[tuple[Tensor, ...], ...]:
        return tuple(zip(self.key_cache[:], self.value_cache[:]))

    def crop(self, max_length: int) -> None:
        surplus = -max_length if max_length < 0 else self.get_seq_length() - max_length
        if _asked_by_library() or surplus > 0:
            super().crop(max_length if _asked_by_library() else -surplus)


class OldDynamicCache(OldCache, cache_utils.DynamicCache):  # type: ignore[misc]
    @classmethod
    def from_legacy_cache(cls, past_key_values: Sequence[Any] | None = None, *unused: object) -> Cache:
        mark_used("cache-api")
        cache = cls()
        for layer in past_key_values or ():
            cache.key_cache.append(layer[0])  # without the copy that `update` makes
            cache.value_cache.append(layer[1])
        return cache


class OldEncoderDecoderCache(OldCache, getattr(cache_utils, "EncoderDecoderCache", cache_utils.Cache)):  # type: ignore[misc]
    @classmethod
    def from_legacy_cache(cls, past_key_values: Sequence[Any] | None = None) -> Cache:
        layers = past_key_values or ()
        halves = ([layer[start : start + 2] for layer in layers if layer[start:]] for start in (0, 2))
        return cls(*map(OldDynamicCache.from_legacy_cache, halves))

    def to_legacy_cache(self) -> tuple[tuple[Tensor, ...], ...]:
        own, cross = (as_tuples(half) for half in (self.self_attention_cache, self.cross_attention_cache))
        return tuple(first + second for first, second in zip(own, cross)) if cross else own

    def __len__(self) -> int:
        return len(self.self_attention_cache)


@lru_cache(maxsize=None)
def _old_class(plain: type) -> type:
    known = {old.__bases__[1]: old for old in (OldDynamicCache, OldEncoderDecoderCache)}
    return known.get(plain) or type(plain.__name__, (OldCache, plain), {})


def add_old_methods(cache: Cache, undo: ExitStack | None) -> None:
    """Change the class of a cache object: until `undo` closes, or for good."""
    if isinstance(cache, cache_utils.Cache) and is_library(type(cache).__module__):
        if not isinstance(cache, OldCache):
            if undo is not None:
                undo.callback(setattr, cache, "__class__", type(cache))
            cache.__class__ = _old_class(cache.__class__)
        for half in ("self_attention_cache", "cross_attention_cache"):
            add_old_methods(vars(cache).get(half), undo)


def as_tuples(cache: Cache) -> Any:
    with ExitStack() as undo:
        add_old_methods(cache, undo)
        return cache.to_legacy_cache()


def as_object(layers: Sequence[Any]) -> Cache:
    """Upstream's own class, from tuples or from GPT-2's stacked tensors."""
    return dynamic_cache.write([Layer(*layer) for layer in layers])
