"""Running one step. `forward`, `generate` and the probes all come through here."""

from __future__ import annotations

from torch import Tensor

from .._kv.past import Past
from .._kv.tokens import Tokens
from ..errors import UnsupportedError
from .documents import feed_documents
from .encoding import encoded_by_length, padding_misleads_encoder
from .loss import token_loss
from .model_call import prepared
from .routing import Method, choose_route
from .step import Job, StepRequest, StepResult
from .stepping import CacheIgnored, feed, last_tokens
from .unpadding import feed_unpadded

_FEEDERS = {Method.DIRECT: feed, Method.UNPADDED: feed_unpadded, Method.BY_DOCUMENT: feed_documents}


def run_step(job: Job, past: Past, request: StepRequest) -> StepResult:
    if past.source is not None and padding_misleads_encoder(job, past.source):
        past = past._replace(source=encoded_by_length(job, past.source, request.new))
    output, after, route, regime = (_run if past.pending is None else _run_after_pending)(job, past, request)
    if request.labels is not None and output.loss is None:
        output = output._replace(loss=_computed_loss(job, output.main, request.labels, request.new))
    if past.media is not None or request.media is not None:
        media = past.media_with(request.media)
        after = after._replace(media=media) if media else after.without_tokens()
    if not job.use_cache:
        after = after.without_state()
    if job.options and any(not name.startswith("output_") for name in job.options):
        after = after.without_tokens()  # the options shaped this state, so the tokens alone cannot reproduce it
    return StepResult(output, after, route, regime)


def _run_after_pending(job: Job, past: Past, request: StepRequest) -> StepResult:
    """`generate` leaves its last tokens uncomputed. They run first, in the same call where that is possible."""
    assert past.pending is not None
    new, computed = request.new, past.keep(past.computed)
    together = past.pending.join(new)
    if together.fields and not job.options:
        widened = request._replace(new=together, labels=None, logits_to_keep=request.logits_to_keep or new.width)
        step = _run(job, computed, widened)
        return step._replace(output=last_tokens(step.output, new.width))
    plain = job._replace(options={}, hidden_states=False, attentions=False, use_cache=True)
    caught_up = run_step(plain, computed, StepRequest(past.pending, None, 1, past_regime=request.past_regime))
    return _run(job, caught_up.past, request._replace(past_regime=caught_up.rope_regime))


def _run(job: Job, past: Past, request: StepRequest) -> StepResult:
    method, routed, past, passes_labels, regime = choose_route(job, past, request)
    if method is Method.RECOMPUTE:
        return _recompute(job, past, request)
    if request.labels is not None and not passes_labels:
        request = request._replace(labels=None)
    try:
        step = _FEEDERS[method](prepared(routed), past, request)
    except CacheIgnored:
        # The model differs from its twin in a way that its config does not show.
        if (past.tokens.width and not past.tokens.fields) or not job.use_cache:
            raise
        return _recompute(job._replace(use_cache=False), past, request)
    return step._replace(rope_regime=regime) if regime else step


def _recompute(job: Job, past: Past, request: StepRequest) -> StepResult:
    new, media = request.new, past.media_with(request.media)
    whole = past.tokens.join(new)
    if not whole.fields or (past.media and not media):
        raise UnsupportedError(
            f"{type(job.model).__name__} must compute the cached tokens again for this call, but the cache does not "
            "know them. Pass input_ids= to KVCache.from_native or from_tuples, and give every call the same kinds "
            "of input. A padded batch that a hook has pruned cannot be continued. compat.probe(model) shows the route."
        )
    start = Past(Tokens.empty(new.batch), source=past.source)
    labels = None if past.tokens.width else request.labels
    count = 0 if labels is not None else request.logits_to_keep or new.width
    step = _run(job, start, StepRequest(whole, labels, count, media))
    per_token = job.route.per_token or step.output.main.dim() == 3
    return step._replace(output=last_tokens(step.output, new.width)) if per_token else step


def _computed_loss(job: Job, logits: Tensor, labels: Tensor, new: Tokens) -> Tensor:
    if job.route.loss is None or job.options:
        raise UnsupportedError(
            f"{type(job.model).__name__} cannot compute its loss in this call, and that loss is not a plain "
            "cross-entropy that compat could compute for it. Pass the whole sequence, unpadded and without a cache."
        )
    return token_loss(job.route.loss, logits, labels, new)
