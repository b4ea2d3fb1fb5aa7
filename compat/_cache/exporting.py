"""`KVCache.to_native`."""

from __future__ import annotations

from torch import nn

from .._execution.executor import run_step
from .._execution.step import Job, StepRequest
from .._kv.past import Past
from .._kv.state import AttentionState, write_state
from .._kv.tokens import Tokens
from .._model.wrappers import has_virtual_tokens
from .._probes.inspection import inspect_model
from .._probes.versions import versions
from ..errors import UnsupportedError
from .metadata import CacheMetadata, validate_cache


def native_cache(past: Past, metadata: CacheMetadata, model: nn.Module) -> object:
    inspection = inspect_model(model)
    inner, profile, route = inspection.inner, inspection.profile, inspection.profile.route
    past = validate_cache(past, metadata, inspection)
    if not past.tokens.width:
        return None
    if past.state is not None and past.state.pruned:
        raise UnsupportedError("A native cache would lose a pruned cache's positions. Use to_tuples and position_ids.")
    if model is not inner and has_virtual_tokens(model):
        raise UnsupportedError("A prompt-learning adapter brings a prefix of its own, which no native cache holds.")
    if route.caches and (past.pending is not None or (past.state is None and past.tokens.fields)):
        past = _computed(inspection.job(model), past)
    layout = (route.plain or route).layout
    if past.state is None or not route.caches or (layout is None and isinstance(past.state, AttentionState)):
        raise UnsupportedError(f"{profile.name} has no native cache for these tokens with {versions}.")
    return write_state(past.state, layout)


def _computed(job: Job, past: Past) -> Past:
    """With the state of every token."""
    if past.pending is not None:
        return run_step(job, past.keep(past.computed), StepRequest(past.pending, logits_to_keep=1)).past
    start = Past(Tokens.empty(past.tokens.batch), source=past.source)
    return run_step(job, start, StepRequest(past.tokens, logits_to_keep=1, media=past.media)).past
