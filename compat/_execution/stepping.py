"""Giving new tokens to a model as they are laid out: in one call, or in one call for each."""

from __future__ import annotations

import weakref
from typing import Any, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._kv.dynamic_cache import full_layer_lengths, without_pruning_count
from .._kv.layer import Layer
from .._kv.media import placeholders
from .._kv.past import Past
from .._kv.shared_prefix import defer_copies, deferred
from .._kv.state import AttentionState, OpaqueState, State, write_state
from .._kv.tokens import DOCUMENT_STARTS, Tokens
from .._kv.trees import copy_containers
from ..errors import UnsupportedError
from .model_call import call, first_cache
from .outputs import CallOutput
from .route import Route, Stepping
from .step import Job, StepRequest, StepResult


class CacheIgnored(UnsupportedError):
    """The model did not return the cache that it was given, so its logits may not depend on the prefix."""


def feed(job: Job, past: Past, request: StepRequest) -> StepResult:
    route, new, source = job.route, request.new, past.source
    whole = past.tokens.join(new)
    cache = None if past.state is None else write_state(past.state, route.layout)
    given = cache
    given_keys = weakref.ref(past.state.layers[0].keys) if isinstance(past.state, AttentionState) else None
    size = 1 if job.takes_single_tokens(past) else new.width
    may_share = new.batch > 1 and source is None and isinstance(past.state, AttentionState)
    sharing = defer_copies(cache) if may_share else []
    if request.donated and isinstance(past.state, AttentionState) and isinstance(past.state.layers, list):
        past.state.layers.clear()  # upstream can now free each layer as it grows it

    pruned = 0 if past.state is None else past.state.pruned
    results = []
    for start in range(0, new.width, size):
        part = new.columns(start, start + size)
        inputs = inputs_for(job, whole.columns(0, past.tokens.width + start + size), part, pruned)
        if request.media is not None:
            inputs.update(request.media.inputs_for(whole.width))
            inputs.setdefault("attention_mask", whole.columns(pruned, whole.width).full_mask(part.device))
        if cache is None and not start:
            cache = first_cache(job, inputs)
        if request.labels is not None:
            inputs["labels"] = request.labels
        elif request.logits_to_keep and "logits_to_keep" in route.signature.parameters:
            inputs["logits_to_keep"] = request.logits_to_keep
        result = call(job, inputs, cache, source)
        # With no placeholder for an image, as in GIT, its rows come before those of the text.
        has_prefix = route.has_virtual_tokens or (request.media is not None and not placeholders(job.inner.config))
        rows = inputs.get("logits_to_keep", size)
        results.append(_real_token_rows(result, size, rows, has_prefix) if route.per_token else result)
        cache = result.cache
        if route.layout is None and getattr(cache, "__dict__", {}).get("has_previous_state") is False:
            vars(cache)["has_previous_state"] = True  # on 4.54 Jamba and its kin take a filled cache for an empty one
        if source is not None and source.states is None and route.reuses_encoder:
            source = source._replace(states=result.encoder_states)

    shared_layers = deferred(sharing, cache, whole.width - pruned) if sharing else None
    state = _state_in(cache, route, past.state, whole, shared_layers) if job.use_cache else None
    if given_keys and not shared_layers and isinstance(state, AttentionState) and state.layers[0].keys is given_keys():
        state = None  # it came back untouched
    is_pruned = False
    if state is not None and not shared_layers and (route.layout or not (request.media or past.media)):
        state, is_pruned = _checked(job, state, past, whole, cache is given)
    if state is None and (past.state is not None or len(results) > 1):
        raise CacheIgnored(f"{type(job.model).__name__} did not return the cache that it was given.")
    if whole.width < route.min_prefix:
        state = None
    output = results[0] if len(results) == 1 else _joined(results, whole.width - pruned)
    after = Past(whole, state, source)
    if is_pruned:  # its tokens would give the unpruned cache, and a mask cannot tell which columns are left
        after = (after if whole.mask is None else after.without_state()).without_tokens()
    return StepResult(output, after, route)


def _state_in(
    native: object, route: Route, before: State | None, whole: Tokens, shared_layers: Sequence[Layer] | None
) -> State | None:
    """The state in a cache that a model returned, or None if it is not of the route's kind."""
    if native is None:
        return None
    pruned, edited_to = (0, 0) if before is None else (before.pruned, before.edited_to)
    native, removed = without_pruning_count(native)
    if route.layout is None:
        if route.axes is None:  # a kind that the caller chose
            pruned += removed or 0
            if int(getattr(native, "get_seq_length", int)()) != whole.width - pruned:
                return None
            edited_to = edited_to if removed is None else whole.width
        return OpaqueState(copy_containers(native), route.axes, pruned, edited_to)
    layers = shared_layers or route.layout.read(native, whole.batch)
    return AttentionState(layers, pruned, edited_to) if layers else None


def _checked(job: Job, state: State, past: Past, whole: Tokens, is_same_object: bool) -> tuple[State | None, bool]:
    """The state, or None if it does not hold the tokens that it should; and whether a hook has pruned it."""
    if isinstance(state, AttentionState):
        lengths = {layer.keys.shape[2] for layer in state.layers}
    else:
        lengths = full_layer_lengths(state.native) if job.route.has_full_layers and state.axes is not None else set()
    if not lengths or lengths == {whole.width - state.pruned}:
        return state, state.edited_to == whole.width
    if job.probes is None:
        return None, False
    started_afresh = past.state is not None and not is_same_object and lengths == {whole.width - past.tokens.width}
    if started_afresh or max(lengths) > whole.width:
        raise CacheIgnored(f"{type(job.model).__name__} returned a cache of other tokens than it was given.")
    held = state.layers[0].keys.shape[2] if isinstance(state, AttentionState) else int(state.native.get_seq_length())
    return state._replace(pruned=whole.width - held, edited_to=whole.width), True


def inputs_for(job: Job, seen: Tokens, part: Tokens, pruned: int = 0) -> dict[str, Any]:
    """The inputs of one call: `part` is fed, and ends the tokens `seen` so far."""
    route, parameters = job.route, job.route.signature.parameters
    inputs: dict[str, Any] = dict(part.fields)
    inputs.pop(DOCUMENT_STARTS, None)
    start = seen.width - part.width
    if route.stepping is Stepping.REPLAY and job.use_cache:
        # BART to 4.0 reads the last token alone, and takes its position from the width.
        inputs["input_ids"] = inputs["input_ids"].expand(-1, seen.width)
    if seen.mask is not None or route.masked:
        inputs["attention_mask"] = seen.columns(pruned, seen.width).full_mask(part.device)
    if route.positions and "cache_position" in parameters:
        inputs["cache_position"] = torch.arange(start - pruned, seen.width - pruned, device=part.device)
    # A first, unpadded call gets no positions: the model's own are right, and may follow its images.
    if pruned or (route.positions and start if seen.mask is None else route.padded_positions):
        name = "decoder_position_ids" if route.signature.seq2seq else "position_ids"
        if name in parameters and "position_ids" not in inputs:
            inputs["position_ids"] = seen.positions(part.device)[:, start:].contiguous()
    return inputs


def _real_token_rows(result: CallOutput, width: int, rows: int, has_prefix: bool) -> CallOutput:
    """Leave out the rows of a prefix, and refuse an output that does not line up with the tokens."""
    if has_prefix:
        return last_tokens(result, width)
    if result.main.shape[1] not in (width, min(rows, width)):
        raise UnsupportedError(f"The model gave {result.main.shape[1]} rows of output for {width} tokens.")
    return result


def last_tokens(result: CallOutput, width: int) -> CallOutput:
    """The part of a result that belongs to its last `width` tokens."""
    hidden_states, attentions = result.hidden_states, result.attentions
    return result._replace(
        main=result.main[:, -width:],
        hidden_states=hidden_states and tuple(states[:, -width:] for states in hidden_states),
        attentions=attentions and tuple(weights[:, :, -width:] for weights in attentions),
    )


def _joined(steps: list[CallOutput], width: int) -> CallOutput:
    """The results of one-token steps as that of one call that ends at `width` tokens."""
    last = steps[-1]
    hidden_states = last.hidden_states and tuple(
        torch.cat(layer, 1) for layer in zip(*(step.hidden_states or () for step in steps))
    )

    def widened(weights: Tensor, later: int) -> Tensor:
        return pad(weights, (width - later - weights.shape[-1], later))

    attentions = last.attentions and tuple(
        torch.cat([widened(weights, len(steps) - 1 - i) for i, weights in enumerate(layer)], 2)
        for layer in zip(*(step.attentions or () for step in steps))
    )
    return last._replace(
        main=torch.cat([step.main for step in steps], 1), hidden_states=hidden_states, attentions=attentions
    )
