"""Choosing how one step runs: the probed route, made more cautious where the model, cache or input needs it."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from .._kv.layouts import STACKED
from .._kv.past import Past
from .._kv.state import AttentionState, OpaqueState
from .._kv.tokens import DOCUMENT_STARTS, Padding, Tokens
from .._model.configs import keeps_position_offset
from .._model.wrappers import has_invocation_tokens, has_virtual_tokens
from ..errors import UnsupportedError
from .route import Route, Stepping
from .step import Job, StepRequest

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class Method(Enum):
    DIRECT = "the model gets the tokens as they are laid out"
    UNPADDED = "the rows run in groups, without their padding"
    BY_DOCUMENT = "each document of a packed row runs alone"
    RECOMPUTE = "the cached tokens run again, together with the new ones"


class Choice(NamedTuple):
    method: Method
    job: Job  # with the route for this step
    past: Past  # with only such state as that route can use
    passes_labels: bool = False  # the model's own loss is right for this step
    rope_regime: int = 0


def choose_route(job: Job, past: Past, request: StepRequest) -> Choice:
    """The only place where a probed route is changed."""
    new, padding = request.new, _joint_padding(past.tokens, request.new)
    has_offset = (past.media is not None or request.media is not None) and keeps_position_offset(job.inner)
    width = past.tokens.width + new.width
    route = _for_model_state(job, _for_width(job, width), has_offset)
    if job.fixes.are_needed(width, padding is not Padding.NONE):
        job = job._replace(model=job.fixes.applied_to(job.model))
    if DOCUMENT_STARTS in new.fields or DOCUMENT_STARTS in past.tokens.fields:
        return _for_packed(job._replace(route=_recomputing(route), use_cache=False), past, request)
    if job.edit is not None and past.state is not None and past.tokens.join(new).fields:
        job.warn_slow(f"{job.edit}, which no probe covers. Call compat.verify(model) to try its cache")
        past = past.without_state()
    if past.state is not None or padding is not Padding.NONE:
        route, past = _for_input_kind(job, route, past, request)
    use_cache = route.caches

    regime = past_regime = 0
    if job.rope_switch is not None:
        regime = job.rope_switch.regime(new.reach(past.tokens.width))
        past_regime = (
            job.rope_switch.regime(past.tokens.reach()) if request.past_regime is None else request.past_regime
        )
    if past.state is not None and regime != past_regime:
        job.warn_slow("its rotary frequencies change with the length, so earlier keys are out of date")
        past = past.without_state()
    if regime and padding is not Padding.NONE:
        # The longest row sets the frequencies for its whole batch, so only rows of equal length may run together.
        route, past, use_cache = route._replace(padding=Padding.NONE, plain=None), past.without_state(), False
    use_cache = use_cache and (job.use_cache or past.state is not None)

    if route.pad_id_is_special and _has_real_pad_id(past.tokens.join(new), route.signature.pad_id):
        use_cache = False
    else:
        route, past = _for_cache_kind(route, past, new, padding, job.rollback)

    has_labels, is_first = request.labels is not None, not past.tokens.width
    if has_labels and is_first and (route.signature.seq2seq or route.stepping is Stepping.REPLAY):
        use_cache = False  # these take labels or a cache, not both
    # Dynamic RoPE keeps the frequencies of the longest input so far, and uses them for shorter ones.
    needs_clone = regime > 1 or has_offset
    if route is not job.route or use_cache != job.use_cache or needs_clone:
        job = job._replace(route=route, use_cache=use_cache, needs_clone=needs_clone)

    method = _method(job, past, request, padding)
    is_one_plain_call = padding is Padding.NONE and not route.signature.seq2seq and not job.takes_single_tokens(past)
    return Choice(method, job, past, has_labels and (is_first or is_one_plain_call), regime)


def _for_width(job: Job, width: int) -> Route:
    probes = job.probes
    is_long = probes is not None and probes.length_threshold is not None and width > probes.length_threshold
    return probes.long_route() if probes is not None and is_long else job.route


def _for_model_state(job: Job, route: Route, has_offset: bool) -> Route:
    """A twin has no adapter, is not in training, has not been edited, and has seen no image."""
    inner = job.inner
    if job.edit is not None:
        route = route._replace(padding=min(route.padding, Padding.RIGHT))
    has_prefix = job.model is not inner and has_virtual_tokens(job.model)
    if route.causal is False:
        return route._replace(has_virtual_tokens=True) if has_prefix else route
    if has_prefix:
        job.warn_slow("a prompt-learning adapter puts a prefix of its own before the tokens")
        return _recomputing(route)._replace(has_virtual_tokens=True, reuses_encoder=False)
    if job.misnumbered:
        job.warn_slow("its layers were repeated or removed, and their layer_idx no longer counts up from zero")
        return _recomputing(route)
    if job.model is not inner and has_invocation_tokens(job.model):
        job.warn_slow("its adapter looks for its invocation tokens in each call's input")
        return _recomputing(route)
    # GPT-2 to 4.2 carries its stacked cache through checkpointed layers, and fails there without one.
    if inner.training and route.layout is not STACKED and _loses_cache_in_training(inner):
        return _recomputing(route)
    if has_offset:
        job.warn_slow("it keeps the positions after an image on the model, where another sequence can change them")
        return _recomputing(route)
    if route.stepping is not Stepping.TOGETHER:
        job.warn_slow(route.evidence)
    return route


def _for_input_kind(job: Job, route: Route, past: Past, request: StepRequest) -> tuple[Route, Past]:
    """The route was found with ids and a mask alone."""
    new, media = request.new, request.media or past.media
    if job.probes is None or (media is None and new.fields.keys() == {"input_ids"} and len(past.tokens.fields) < 2):
        return route, past
    facts = job.probes.input_facts(past, new, request.media)
    if facts.padding < route.padding:
        route = route._replace(padding=facts.padding)
    if past.state is None or facts.follows_cache or not past.tokens.join(new).fields:
        return route, past
    has_types = any(bool(field.max()) for name, field in new.fields.items() if "type" in name)
    if facts.text_follows and request.media is None and not has_types:
        return route, past
    job.warn_slow("a twin's cache was not right with images, audio, token types or embeddings like these")
    return route, past.without_state()


def _for_packed(job: Job, past: Past, request: StepRequest) -> Choice:
    """Upstream keeps documents apart only without a mask and a cache, and only from 4.54."""
    new = request.new
    if past.tokens.width:
        return Choice(Method.RECOMPUTE, job, past)
    positions, starts = new.fields["position_ids"], new.fields[DOCUMENT_STARTS]
    is_plain = new.mask is None and torch.equal(starts[:, 1:] == 1, positions[:, 1:] != positions[:, :-1] + 1)
    if is_plain and job.probes is not None and job.probes.input_facts(past, new, request.media).separates_documents:
        return Choice(Method.DIRECT, job._replace(route=job.route._replace(masked=False)), past, passes_labels=True)
    if request.media is not None or _has_tensor_options(job):
        raise UnsupportedError(f"{type(job.model).__name__} takes these inputs only with one document in each row.")
    return Choice(Method.BY_DOCUMENT, job, past)


def _for_cache_kind(route: Route, past: Past, new: Tokens, padding: Padding, rollback: bool) -> tuple[Route, Past]:
    """Choose between the model's own kind of cache and one of plain keys and values."""
    state = past.state
    if isinstance(state, OpaqueState) and state.axes is None:  # the caller chose its kind, and no twin has used it
        if route.caches and getattr(state.native, "cache_processor", None) is not None:
            route = route._replace(stepping=Stepping.STEPS)  # on 4.54 and 4.55 its mask leaves out quantized tokens
        return route._replace(layout=None, axes=None, masked=True, positions=True, padded_positions=True), past
    if route.plain is None or not route.caches:
        return route, past
    if isinstance(state, AttentionState):
        return route.plain, past
    # Padding that the model cannot honour is cut out of the cache, in this step or the next. That needs plain tensors.
    leaves_hole = new.mask is not None and route.padding < Padding.HOLES and not int(new.mask[:, -1].min())
    if not (rollback or leaves_hole or padding > route.padding):
        return route, past
    return route.plain, past._replace(state=state and state.plain(past.tokens.width))


def _method(job: Job, past: Past, request: StepRequest, padding: Padding) -> Method:
    route, width = job.route, past.tokens.width
    fits = job.width_limit is None or width + request.new.width <= job.width_limit
    is_direct = padding <= route.padding and (fits or padding is Padding.NONE)
    if width and not _can_continue(job, past, request, is_direct):
        return Method.RECOMPUTE
    if request.labels is not None and not width and padding > Padding.RIGHT and route.causal is not False:
        is_direct = False  # upstream's loss counts padding, unless it is at the end
    if not is_direct and _has_tensor_options(job):
        raise UnsupportedError(
            f"{type(job.model).__name__} does not honour this padding, and compat cannot move "
            f"{sorted(job.options)} along with the tokens. Pass rows of equal length, or one row at a time."
        )
    return Method.DIRECT if is_direct else Method.UNPADDED


def _can_continue(job: Job, past: Past, request: StepRequest, is_direct: bool) -> bool:
    state = past.state
    if not job.use_cache or state is None or isinstance(state, OpaqueState) != (job.route.layout is None):
        return False
    if job.takes_single_tokens(past) and (request.media is not None or _has_tensor_options(job)):
        return False
    takes_positions = job.route.takes_pruned if job.route.layout else "position_ids" in job.route.signature.parameters
    if state.pruned and not (takes_positions and is_direct):
        raise UnsupportedError(
            f"{type(job.model).__name__} cannot continue a pruned cache here: it takes no positions apart from "
            "the cache's columns, or does not honour this padding."
        )
    return is_direct or (isinstance(state, AttentionState) and request.media is None)


def _recomputing(route: Route) -> Route:
    return route._replace(
        stepping=Stepping.RECOMPUTE,
        masked=True,
        positions=False,
        padded_positions=False,
        padding=min(route.padding, Padding.RIGHT),
    )


def _loses_cache_in_training(model: PreTrainedModel) -> bool:
    """Checkpointed layers drop the cache, and LayerDrop leaves layers out of it."""
    settings = vars(model.config)
    if any(settings[name] for name in settings if name.endswith("layerdrop") and name != "encoder_layerdrop"):
        return True
    if getattr(model.config, "gradient_checkpointing", False):  # where the switch is from 3.0 to 4.10
        return True
    return any(vars(module).get("gradient_checkpointing") for module in nn.Module.modules(model))


def _joint_padding(old: Tokens, new: Tokens) -> Padding:
    if old.mask is None and new.mask is None:
        return Padding.NONE
    return old._replace(fields={}).join(new).padding


def _has_real_pad_id(tokens: Tokens, pad_id: int) -> bool:
    ids = tokens.fields.get("input_ids")
    return ids is not None and bool(((ids == pad_id) & (tokens.full_mask(ids.device) == 1)).any())


def _has_tensor_options(job: Job) -> bool:
    return any(isinstance(option, Tensor) for option in job.options.values())
