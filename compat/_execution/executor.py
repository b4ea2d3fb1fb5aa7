"""Answering a request by the fastest means that its route allows."""

from __future__ import annotations

from torch import Tensor

from .._kv.past import Past
from .._kv.state import AttentionState, OpaqueState
from .._kv.tokens import Padding, Tokens
from ..errors import UnsupportedError
from .loss import token_loss
from .model_call import Job, prepared
from .route import Stepping
from .stepping import CacheIgnored, StepRequest, StepResult, feed, last_rows, takes_steps
from .unpadding import feed_unpadded


def run(job: Job, past: Past, request: StepRequest) -> StepResult:
    result, after = (_run if past.pending is None else _run_after_pending)(job, past, request)
    if request.labels is not None and result.loss is None:
        result = result._replace(loss=_own_loss(job, result.main, request.labels, request.new))
    if past.media is None and request.media is None:
        return StepResult(result, after)
    media = (
        past.media.then(request.media, after.tokens.batch)
        if past.media and request.media
        else past.media or request.media
    )
    return StepResult(result, after._replace(media=media) if media else after.without_tokens())


def _run_after_pending(job: Job, past: Past, request: StepRequest) -> StepResult:
    assert past.pending is not None
    new, computed = request.new, past.keep(past.computed)
    together = past.pending.join(new)
    if together.fields and not job.options:
        widened = request._replace(new=together, labels=None, last_rows=request.last_rows or new.width)
        result, after = _run(job, computed, widened)
        return StepResult(last_rows(result, new.width), after)
    plain = job._replace(options={}, hidden_states=False, attentions=False)
    return _run(job, run(plain, computed, StepRequest(past.pending, last_rows=1)).past, request)


def _run(job: Job, past: Past, request: StepRequest) -> StepResult:
    padding = _padding(past.tokens, request.new)
    routed, past = _routed(job, past, request.new, padding)
    route, labels = routed.route, request.labels
    fits = job.width_limit is None or past.tokens.width + request.new.width <= job.width_limit
    honours_padding = padding <= route.padding and (fits or padding is Padding.NONE)
    if past.tokens.width and not _can_continue(routed, past, request, honours_padding):
        return _recompute(job, past, request)
    if labels is not None and not past.tokens.width:
        # Upstream scores padding unless it is at the end, and encoder-decoders take labels or a cache, not both.
        honours_padding = honours_padding and (padding <= Padding.RIGHT or route.causal is False)
        if route.signature.seq2seq or route.stepping is Stepping.REPLAY:
            routed = routed._replace(use_cache=False)
    elif labels is not None and (padding is not Padding.NONE or route.signature.seq2seq or takes_steps(routed, past)):
        request = request._replace(labels=None)
    if not honours_padding and _has_tensor_options(job):
        raise UnsupportedError(
            f"{type(job.model).__name__} does not honour this padding, and compat cannot move "
            f"{sorted(job.options)} along with the tokens. Pass rows of equal length, or one row at a time."
        )
    try:
        return (feed if honours_padding else feed_unpadded)(prepared(routed), past, request)
    except CacheIgnored:
        # The model is unlike its twin, in a way that its config does not show.
        if past.tokens.width and not past.tokens.fields:
            raise
        return _recompute(job._replace(use_cache=False), past, request)


def _routed(job: Job, past: Past, new: Tokens, padding: Padding) -> tuple[Job, Past]:
    """The job with the route that suits this past's kind of state."""
    route, state = job.route, past.state
    if route.pad_id_is_special and _has_real_pad_id(past.tokens.join(new), route.signature.pad_id):
        return job._replace(use_cache=False), past
    if isinstance(state, OpaqueState) and state.axes is None:
        return job._replace(
            route=route._replace(layout=None, axes=None, masked=True, positions=True, padded_positions=True)
        ), past
    if route.plain is None or not route.caches:
        return job, past
    # Padding that the model cannot honour is cut out of the cache, now or in the next call. That takes every token.
    leaves_hole = new.mask is not None and route.padding < Padding.HOLES and not int(new.mask[:, -1].min())
    if isinstance(state, OpaqueState):
        if not (job.rollback or leaves_hole or padding > route.padding):
            return job, past
        past = past._replace(state=state.plain(past.tokens.width))
    elif state is None and not (job.rollback or leaves_hole or padding > route.padding):
        return job, past
    return job._replace(route=route.plain), past


def _padding(old: Tokens, new: Tokens) -> Padding:
    if old.mask is None and new.mask is None:
        return Padding.NONE
    return old._replace(fields={}).join(new).padding


def _has_real_pad_id(tokens: Tokens, pad_id: int) -> bool:
    ids = tokens.fields.get("input_ids")
    return ids is not None and bool(((ids == pad_id) & (tokens.full_mask(ids.device) == 1)).any())


def _has_tensor_options(job: Job) -> bool:
    return any(isinstance(option, Tensor) for option in job.options.values())


def _can_continue(job: Job, past: Past, request: StepRequest, honours_padding: bool) -> bool:
    state = past.state
    if not job.use_cache or state is None or isinstance(state, OpaqueState) != (job.route.layout is None):
        return False
    if takes_steps(job, past) and (request.media is not None or _has_tensor_options(job)):
        return False
    if isinstance(state, AttentionState) and state.pruned and not (job.route.takes_pruned and honours_padding):
        raise UnsupportedError(
            f"{type(job.model).__name__} cannot continue a pruned cache here: it takes no positions apart from "
            "the cache's columns, or does not honour this padding."
        )
    return honours_padding or (isinstance(state, AttentionState) and request.media is None)


def _recompute(job: Job, past: Past, request: StepRequest) -> StepResult:
    new, media = request.new, past.media or request.media
    whole = past.tokens.join(new)
    if past.media and request.media:
        media = past.media.then(request.media, new.batch)
    if not whole.fields or (past.media and not media):
        raise UnsupportedError(
            f"{type(job.model).__name__} must compute the cached tokens again for this call, but the cache does not "
            "know them. Pass input_ids= to KVCache.from_native or from_tuples, and give every call the same kinds "
            "of input. compat.probe(model) shows the route."
        )
    start = Past(Tokens.empty(new.batch), source=past.source)
    step = _run(job, start, StepRequest(whole, last_rows=request.last_rows or new.width, media=media))
    per_token = job.route.per_token or step.output.main.dim() == 3
    return StepResult(last_rows(step.output, new.width) if per_token else step.output, step.past)


def _own_loss(job: Job, logits: Tensor, labels: Tensor, new: Tokens) -> Tensor:
    if job.route.loss is None or job.options:
        raise UnsupportedError(
            f"{type(job.model).__name__} cannot compute its loss in this call, and that loss is not a plain "
            "cross-entropy that compat could compute for it. Pass the whole sequence, unpadded and without a cache."
        )
    return token_loss(job.route.loss, logits, labels, new)
