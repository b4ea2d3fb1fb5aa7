"""What a cache knows of the model that made it, and the check against the model that gets it next."""

from __future__ import annotations

from typing import NamedTuple

import torch

from .._kv.past import Past
from .._kv.state import AttentionState
from .._model.fingerprint import ModelFingerprint
from .._probes.inspection import Inspection
from .._probes.profile import Architecture, Profile
from ..errors import InputError


class CacheMetadata(NamedTuple):
    architecture: Architecture | None = None  # None for tensors that came from the caller
    dtype: torch.dtype | None = None  # the model's, which under autocast is not the tensors'
    rope_regime: int | None = None
    mask_assumed: bool = False  # no mask came with the tensors, so the next call may bring one
    fingerprint: tuple[float, ...] = ()  # tells the format in which the release that made it stores keys and values
    model: ModelFingerprint | None = None  # None: the cache is not checked against the weights

    @staticmethod
    def of(model: Inspection, dtype: torch.dtype | None, rope_regime: int | None = None) -> CacheMetadata:
        key_format = model.profile.findings.cache.fingerprint
        return CacheMetadata(model.profile.architecture, dtype, rope_regime, False, key_format, model.fingerprint)


def validate_cache(past: Past, metadata: CacheMetadata, model: Inspection) -> Past:
    """Check the cache against a model. Drop state that other weights made, or that is stored in another format."""
    profile, dtype = model.profile, model.weights.dtype
    if profile.route.causal is False:
        raise InputError(f"{profile.name} takes no cache: its outputs depend on the whole input. Pass all the tokens.")
    if metadata.architecture is not None and not _is_same_architecture(metadata.architecture, profile.architecture):
        raise InputError(
            f"The cache is of another architecture: it comes from {_described(metadata.architecture)}, "
            f"and the model is {_described(profile.architecture)}."
        )
    saved, own = metadata.fingerprint, profile.findings.cache.fingerprint
    if saved and saved != own and not (own and all(abs(a - b) < 1e-3 for a, b in zip(saved, own))):
        return past.without_state()
    if metadata.model is None or model.fingerprint is None:
        check_geometry(past, profile)
    elif metadata.model is not model.fingerprint:
        difference = metadata.model.difference(model.fingerprint)
        if difference is not None:
            return _without_computed(past, profile, difference)
    if metadata.dtype not in (None, dtype) and past.state is not None and not _in_autocast():
        raise InputError(f"The cache's dtype is {metadata.dtype} and the model's is {dtype}. Use cache.to({dtype}).")
    return past


def _without_computed(past: Past, profile: Profile, difference: str) -> Past:
    source = past.source
    is_encoded = source is not None and source.states is not None and bool(source.tokens.fields or source.signal)
    if past.state is None and not is_encoded:
        return past
    if past.tokens.width and not past.tokens.fields:
        raise InputError(
            f"The cache was computed with {difference}, and does not know its tokens. To reuse its keys and values "
            "on purpose, pass KVCache.from_tuples(cache.to_tuples())."
        )
    profile.warn_slow(f"it was given a cache that was computed with {difference}")
    return past.without_state()._replace(source=source._replace(states=None) if source and is_encoded else source)


def check_geometry(past: Past, profile: Profile) -> None:
    if not isinstance(past.state, AttentionState):
        return
    layers = past.state.layers
    first = layers[0]
    _, heads, _, head_dim = first.keys.shape
    actual = (len(layers), heads, head_dim)
    for what, found, needed in zip(("layers", "key-value heads", "numbers in a head"), actual, profile.geometry):
        if needed is not None and found != needed:
            raise InputError(f"The cache is of another architecture: it has {found} {what}, {profile.name} {needed}.")
    if (first.cross_keys is not None) != profile.route.signature.seq2seq:
        has = "has no" if first.cross_keys is None else "has"
        raise InputError(
            f"The cache is of another architecture: it {has} cross-attention keys and values, unlike {profile.name}."
        )


def _is_same_architecture(saved: Architecture, own: Architecture) -> bool:
    """A file may lack a size that this release can read from the config."""
    return saved == own or (
        saved[0] == own[0] and all(size == known or (size or 0) <= 0 for size, known in zip(saved[1:], own[1:]))
    )


def _described(architecture: Architecture) -> str:
    model_type, layers, heads, width = architecture
    return f"{model_type} with {layers} layers of width {width}" + (f" and {heads} heads" if heads else "")


def _in_autocast() -> bool:
    # torch.is_autocast_enabled takes a device only from 2.4, and does not exist before 1.6.
    return bool(getattr(torch._C, "_is_any_autocast_enabled", getattr(torch, "is_autocast_enabled", bool))())
