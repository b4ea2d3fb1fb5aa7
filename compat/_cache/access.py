"""What `forward` and `generate` need from a `KVCache`. No code outside this package reads its private members."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from .._kv.past import Past
from .._kv.state import OpaqueState
from .._probes.inspection import Inspection
from .kvcache import KVCache
from .metadata import CacheMetadata, validate_cache

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def as_kvcache(cache: object, model: PreTrainedModel) -> KVCache | None:
    if cache is None or isinstance(cache, KVCache):
        return cache
    return KVCache.from_native(cache, model)


def past_of(cache: KVCache) -> Past:
    return cache._past


def metadata_of(cache: KVCache) -> CacheMetadata:
    return cache._metadata


def holds_nothing(cache: KVCache) -> bool:
    """A model's own `generate` may leave such a cache: nothing was computed for it, and it knows no tokens."""
    past = cache._past
    return past.state is None and not past.tokens.fields and cache._metadata.dtype is None and past.source is None


def usable_past(cache: KVCache, model: Inspection) -> Past:
    """The cache's contents, checked against a model and on its device."""
    past, device = validate_cache(cache._past, cache._metadata, model), model.weights.device
    # A kind of cache that the caller chose may be an offloaded one, which moves its layers by itself.
    is_callers_kind = isinstance(past.state, OpaqueState) and past.state.axes is None
    if device is None or is_callers_kind or past.device == device:
        return past
    return past.map(lambda tensor: tensor.to(device))


def with_mask(cache: KVCache, mask: Tensor | None) -> KVCache:
    """A cache that came without a mask takes this one."""
    past, metadata = cache._past, cache._metadata
    if not metadata.mask_assumed:
        return cache
    return KVCache(past._replace(tokens=past.tokens._replace(mask=mask)), metadata._replace(mask_assumed=False))


def release(cache: KVCache) -> None:
    """Drop every reference that a donated cache, and the output that it came in, hold to its tensors."""
    if hasattr(cache._returned, "__dict__"):
        vars(cache._returned).clear()
    cache._held = cache._returned = None
