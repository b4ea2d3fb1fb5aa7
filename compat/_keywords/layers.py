"""The positions that layers and mask builders take on some releases and work out for themselves on others."""

from __future__ import annotations

from typing import Any, Iterable

import torch
from torch import Tensor

from .._execution.route import LAYER_CACHE_KEYWORDS
from .._layers.native_caches import cache_length
from .._model.signatures import Signature
from .._probes.versions import versions
from ..changes.keywords import spellings
from ..changes.records import CHANGES
from ..errors import UnsupportedError
from .target import Target

_TOKENS = ("hidden_states", *spellings("inputs_embeds"), "input_ids")


def fit_layer_arguments(keywords: dict[str, Any], args: tuple[Any, ...], target: Target) -> None:
    signature = target.signature
    given = {**dict(zip(signature.positional, args)), **keywords}
    is_mask_builder = signature.is_upstream and signature.name.startswith("create_") and "mask" in signature.name
    if not (is_mask_builder or target.owner is not None or "cache_position" in keywords):
        return
    if signature.is_open and not signature.is_upstream and "cache_position" not in signature.keywords:
        return  # the user's own `**kwargs`, which get what was given
    cache = next((given[name] for name in LAYER_CACHE_KEYWORDS if given.get(name) is not None), None)
    is_object = hasattr(cache, "get_seq_length")
    if is_object and signature.is_upstream and not _knows_cache_objects(signature):
        raise UnsupportedError(f"With {versions}, {signature.name} takes its cache as tuples, not as an object.")
    # Whole models count for themselves, and so does a layer without a cache.
    is_layer = target.owner is not None and not hasattr(target.owner, "base_model_prefix")
    if "cache_position" not in signature.keywords:
        position = keywords.pop("cache_position", None)
        if position is not None and (cache is not None or not is_layer):
            _check_follows_cache(position, _positions(given, cache, target), signature.name)
    elif given.get("cache_position") is None and (is_mask_builder or (is_layer and is_object)):
        keywords["cache_position"] = _positions(given, cache, target)
    if "position_embeddings" not in signature.keywords and keywords.pop("position_embeddings", None) is not None:
        raise UnsupportedError(
            f"With {versions}, {signature.name} makes its own rotary embeddings from position_ids, and would "
            "ignore position_embeddings=. Pass None where the model has no rotary_emb."
        )
    if is_mask_builder:
        _fit_mask_builder(keywords, given, target)


def _knows_cache_objects(signature: Signature) -> bool:
    """Whether its module has a cache class. No probe can tell without running the caller's own layer."""
    return any("Cache" in name for name in getattr(signature.receiver, "__globals__", ()))


def _positions(given: dict[str, Any], cache: object, target: Target) -> Tensor | None:
    tokens = next((given[name] for name in _TOKENS if isinstance(given.get(name), Tensor)), None)
    if tokens is None:
        return None
    parts: Iterable[Any] = target.owner.modules() if target.owner is not None else ()
    layer = next((part.layer_idx for part in parts if getattr(part, "layer_idx", None) is not None), None)
    start = cache_length(cache, layer)
    return torch.arange(start, start + tokens.shape[1], device=tokens.device)


def _check_follows_cache(position: Tensor, expected: Tensor | None, name: str) -> None:
    if expected is not None and position.tolist() != expected.tolist():
        raise UnsupportedError(
            f"With {versions}, {name} puts the new tokens right after the cache, from {int(expected[0])}, and cannot "
            f"follow cache_position={position.tolist()[:4]}. {CHANGES['cache-position-gone']}"
        )


def _fit_mask_builder(keywords: dict[str, Any], given: dict[str, Any], target: Target) -> None:
    signature = target.signature
    for name in signature.required & {"position_ids", *LAYER_CACHE_KEYWORDS} - set(
        given
    ):  # 4.53.1 demands position_ids
        keywords[name] = None
    if "position_ids" in keywords and "position_ids" not in signature.keywords:  # 4.53.0
        positions = keywords.pop("position_ids")
        if positions is not None and given.get("attention_mask") is None and (positions.diff() != 1).any():
            raise UnsupportedError(f"With {versions}, {signature.name} cannot keep packed sequences apart.")
