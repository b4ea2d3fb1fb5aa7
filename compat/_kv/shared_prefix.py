"""Rows that continue one prefix, of which upstream's cache would keep a copy for each.

The model computes just what it always does, but each layer's copies are freed once it has attended to them. They are
made again only if the new cache is used, which after scoring it seldom is. This needs a cache of layers, from 4.54.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, Sequence, SupportsIndex

import torch
from torch import Tensor

from .layer import Layer

if TYPE_CHECKING:
    from transformers import Cache
    from transformers.cache_utils import DynamicLayer


class SharedPrefixLayer:
    """One layer's keys and values: the first `shared` columns of one row, and the other columns of every row."""

    def __init__(self, whole: Layer, shared: int) -> None:
        self.length = whole.keys.shape[2]
        # The prefix is copied once, since it may be the caller's own tensors, which an optimizer goes on to change.
        self._held: Any = [(part[:1, :, :shared].clone(), part[:, :, shared:].clone()) for part in whole.tensors]

    def joined(self) -> Layer:
        held = self._held
        if not isinstance(held, Layer):
            with torch.inference_mode(False):  # a read in inference mode must not restrict later uses
                parts = [torch.cat([prefix.expand(len(ends), -1, -1, -1), ends], 2) for prefix, ends in held]
            held = self._held = Layer(*parts)
        return held


class SharedPrefixLayers(Sequence[Layer]):
    def __init__(self, layers: list[SharedPrefixLayer]) -> None:
        self._layers = layers

    def __len__(self) -> int:
        return len(self._layers)

    def __getitem__(self, index: Any) -> Any:
        return self._layers[index].joined()


def defer_copies(native: Cache) -> list[Any]:
    """Change those layers of a fresh plain cache that repeat one row, and give them. Follow it with `deferred`."""
    if torch.is_grad_enabled():  # the graph would keep the copies
        return []
    layers = [layer for layer in getattr(native, "layers", ()) if _repeats_one_row(layer)]
    for layer in layers:
        layer.__class__ = _sharing_class(layer.__class__)
    return layers


def deferred(changed: list[Any], returned: Cache, length: int) -> SharedPrefixLayers | None:
    """The returned cache's layers, if each holds `length` tokens and still shares its prefix."""
    shared_forms = [layer.shared_form() for layer in changed if hasattr(layer, "shared_form")]
    is_whole = len(shared_forms) == len(changed) and getattr(returned, "layers", None) == changed
    return (
        SharedPrefixLayers(shared_forms)
        if is_whole and all(shared_layer and shared_layer.length == length for shared_layer in shared_forms)
        else None
    )


def _repeats_one_row(layer: DynamicLayer) -> bool:
    return bool(layer.keys.stride(0) == layer.values.stride(0) == 0)


@lru_cache(maxsize=None)
def _sharing_class(plain: type[DynamicLayer]) -> type:
    from transformers.utils import is_torchdynamo_compiling

    class SharedPrefixCacheLayer(plain):  # type: ignore[misc]
        """It becomes a plain layer again as soon as its keys or values are read after the update."""

        def update(self, *args: object, **kwargs: object) -> tuple[Tensor, Tensor]:
            shared = self.keys.shape[2]
            is_shared = not is_torchdynamo_compiling() and _repeats_one_row(self)
            whole: tuple[Tensor, Tensor] = plain.update(self, *args, **kwargs)
            if is_shared:
                self.shared_layer = SharedPrefixLayer(Layer(*whole), shared)
                del self.keys, self.values
            return whole

        def shared_form(self) -> SharedPrefixLayer | None:
            """The shared form, if the layer still has it. Otherwise the layer becomes a plain one."""
            if vars(self).keys().isdisjoint(("keys", "values")):
                return self.shared_layer
            self._become_plain()
            return None

        def _become_plain(self) -> None:
            own = self.__dict__
            if "shared_layer" in own:
                for name, part in zip(("keys", "values"), own.pop("shared_layer").joined()):
                    own.setdefault(name, part)
            self.__class__ = plain

        def __getattr__(self, name: str) -> Any:
            if name not in ("keys", "values"):
                raise AttributeError(name)
            self._become_plain()
            return getattr(self, name)

        def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
            self._become_plain()
            return self.__reduce_ex__(protocol)

    return SharedPrefixCacheLayer
