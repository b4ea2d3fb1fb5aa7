"""Answering a request by the fastest means that its route allows."""

from __future__ import annotations

from torch import Tensor

from ..errors import UnsupportedError
from .calling import Job, prepared
from .feeding import Answer, CacheIgnored, Request, feed, last_rows, takes_steps
from .loss import token_loss
from .packing import feed_packed
from .past import Past
from .route import Feeding
from .state import Attention, Opaque
from .tokens import Padding, Tokens


def run(job: Job, past: Past, request: Request, width_limit: int | None = None) -> Answer:
    """`width_limit` is the most columns, padding included, that the model can take in one piece."""
    labels = request.labels
    answer = (_run if past.pending is None else _run_after_pending)(job, past, request, width_limit)
    if labels is None or answer.result.loss is not None:
        return answer
    return Answer(answer.result._replace(loss=_own_loss(job, answer, labels, request.new)), answer.past)


def _run_after_pending(job: Job, past: Past, request: Request, width_limit: int | None) -> Answer:
    assert past.pending is not None
    new, computed = request.new, past.keep(past.computed)
    together = past.pending.join(new)
    if together.fields and not job.options:
        result, after = _run(
            job, computed, Request(together, None, request.last_rows or new.width, request.donated), width_limit
        )
        return Answer(last_rows(result, new.width), after)
    plain = job._replace(options={}, hidden_states=False, attentions=False)
    return _run(job, _run(plain, computed, Request(past.pending, last_rows=1), width_limit).past, request, width_limit)


def _run(job: Job, past: Past, request: Request, width_limit: int | None) -> Answer:
    route, labels = job.route, request.labels
    if route.pad_id_is_special and _has_real_pad_id(past.tokens.join(request.new), route.signature.pad_id):
        job = job._replace(use_cache=False)
    padding = _padding(past.tokens, request.new)
    fits = width_limit is None or past.tokens.width + request.new.width <= width_limit
    as_it_is = padding <= route.padding and (fits or padding is Padding.NONE)
    if past.tokens.width and not _can_continue(job, past, as_it_is):
        answer = _recompute(job, past, request, width_limit)
    else:
        if labels is not None and not past.tokens.width:
            # Upstream scores padding unless it is at the end, and encoder-decoders take labels or a cache, not both.
            as_it_is = as_it_is and (padding <= Padding.RIGHT or route.causal is False)
            if route.signature.seq2seq or route.feeding is Feeding.REPLAY:
                job = job._replace(use_cache=False)
        elif labels is not None and (padding is not Padding.NONE or route.signature.seq2seq or takes_steps(job, past)):
            request = request._replace(labels=None)
        try:
            answer = (feed if as_it_is else _feed_packed)(prepared(job), past, request)
        except CacheIgnored:
            # The model is unlike its twin, in a way that its config does not show.
            if past.tokens.width and not past.tokens.fields:
                raise
            answer = _recompute(job._replace(use_cache=False), past, request, width_limit)
    return answer


def _padding(old: Tokens, new: Tokens) -> Padding:
    if old.mask is None and new.mask is None:
        return Padding.NONE
    return old._replace(fields={}).join(new).padding


def _has_real_pad_id(tokens: Tokens, pad_id: int) -> bool:
    ids = tokens.fields.get("input_ids")
    return ids is not None and bool(((ids == pad_id) & (tokens.full_mask(ids.device) == 1)).any())


def _has_tensor_options(job: Job) -> bool:
    return any(isinstance(option, Tensor) for option in job.options.values())


def _can_continue(job: Job, past: Past, as_it_is: bool) -> bool:
    if not job.use_cache or past.state is None:
        return False
    if isinstance(past.state, Opaque) != (job.route.layout is None):
        return False
    if takes_steps(job, past) and _has_tensor_options(job):
        return False
    return as_it_is or isinstance(past.state, Attention)


def _feed_packed(job: Job, past: Past, request: Request) -> Answer:
    if _has_tensor_options(job):
        raise UnsupportedError(
            f"{type(job.model).__name__} does not honour this padding, and compat cannot move "
            f"{sorted(job.options)} along with the tokens. Pass rows of equal length, or one row at a time."
        )
    return feed_packed(job, past, request)


def _recompute(job: Job, past: Past, request: Request, width_limit: int | None) -> Answer:
    new = request.new
    whole = past.tokens.join(new)
    if not whole.fields:
        raise UnsupportedError(
            f"{type(job.model).__name__} must compute the cached tokens again for this call, but the cache does not "
            "know them. Pass input_ids= to KVCache.from_native or from_tuples, and give every call the same kinds "
            "of input. compat.probe(model) shows the route."
        )
    start = Past(Tokens.empty(new.batch), source=past.source)
    answer = run(job, start, Request(whole, last_rows=request.last_rows or new.width), width_limit)
    per_token = job.route.per_token or answer.result.main.dim() == 3
    return Answer(last_rows(answer.result, new.width) if per_token else answer.result, answer.past)


def _own_loss(job: Job, answer: Answer, labels: Tensor, new: Tokens) -> Tensor:
    if job.route.loss is None or job.options:
        raise UnsupportedError(
            f"{type(job.model).__name__} cannot compute its loss in this call, and that loss is not a plain "
            "cross-entropy that compat could compute for it. Pass the whole sequence, unpadded and without a cache."
        )
    return token_loss(job.route.loss, answer.result.main, labels, new)
