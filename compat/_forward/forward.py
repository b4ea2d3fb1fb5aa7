"""`forward`: run new tokens after a cache."""

from __future__ import annotations

from typing import Any

from .._cache.kvcache import KVCache
from .._cache.metadata import CacheMetadata, validate_cache
from .._execution.executor import run
from .._execution.model_call import Job
from .._execution.stepping import StepRequest, StepResult
from .._inputs import Inputs, InputsLike, moved_in_place, named_inputs
from .._kv.media import Media, is_media
from .._kv.past import Past
from .._kv.state import OpaqueState
from .._kv.tokens import Padding, Tokens
from .._model.configs import keeps_position_offset
from .._model.wrappers import WeightInfo, is_headless, unwrap, weight_info
from .._probes.profile import Profile, profile_of
from .._probes.versions import versions
from ..errors import InputError, UnsupportedError
from . import arguments
from .conditions import rope_regime, route_now, warn_once
from .encoder_input import decoder_ids_for, take_source
from .output import ForwardOutput


def forward(
    model: Any,
    inputs: InputsLike | None = None,
    *,
    cache: Any = None,
    donate: bool = False,
    rollback: bool = False,
    **kwargs: Any,
) -> ForwardOutput:
    """Run the new tokens `inputs` after `cache`. The result is that of the uncached forward of all the tokens.

    `attention_mask` may cover the new tokens, or the cache and the new tokens. For an encoder-decoder, `inputs` is
    the source and `decoder_input_ids` are the new tokens. `donate=True` spends `cache`, so that its memory is freed
    as the new cache grows. `rollback=True` keeps tokens that leave a sliding window, so that `drop` costs nothing.
    Other keywords are upstream's, in their newest spelling.
    """
    inner = unwrap(model)
    profile = profile_of(inner)
    weights = weight_info(inner, profile.embedding_path)
    named = named_inputs(inputs, **kwargs)
    arguments.check_keywords(named, model, profile)
    moved_in_place(named, weights.device)
    handle = as_kvcache(cache, inner)
    past, request = _take_request(named, handle, inner, profile, weights)

    has_media = past.media is not None or request.media is not None
    route = route_now(model, inner, profile, has_media)
    regime = rope_regime(profile, past.tokens.width + request.new.width)
    if past.state is not None and handle is not None and regime != _regime_of(handle, profile):
        warn_once(profile, "its rotary frequencies change with the length, so earlier keys are out of date")
        past = past.without_state()
    # The longest row sets the frequencies for its whole batch, so past the threshold rows run by length.
    by_length = regime and (past.tokens.mask is not None or request.new.mask is not None)
    if by_length:
        route, past = route._replace(padding=Padding.NONE, plain=None), past.without_state()

    wants_cache = named.pop("use_cache", True)
    hidden_states = named.pop("output_hidden_states", profile.default_outputs[0])
    attentions = named.pop("output_attentions", profile.default_outputs[1])
    if type(hidden_states) is not bool and hidden_states is not None:
        raise InputError(f"output_hidden_states must be True or False, not {hidden_states!r}.")
    use_cache = route.caches and not by_length and bool(wants_cache or past.state is not None)
    if attentions and not route.gives_attentions:
        raise UnsupportedError(
            f"{profile.name} gives no attentions with {versions}: {profile.findings.evidence['attentions']}."
        )
    # Dynamic RoPE keeps the frequencies of the longest input so far, and uses them for shorter ones.
    needs_clone = regime > 1 or (has_media and keeps_position_offset(inner))
    flags = (bool(hidden_states), bool(attentions), use_cache, rollback)
    job = Job(model, inner.config, route, named, *flags, profile.position_limit, needs_clone)
    if donate and handle is not None and handle is cache:
        past, request = handle._spend(past), request._replace(donated=True)

    step = run(job, past, request)
    output = _output(step, job, request, inner)
    if route.causal is not False:
        output.cache = _next_cache(step, job, CacheMetadata.of(profile, weights.dtype, regime), wants_cache)
    return output


def as_kvcache(cache: Any, model: Any) -> KVCache | None:
    if cache is None or isinstance(cache, KVCache):
        return cache
    return KVCache.from_native(cache, model)


def _regime_of(cache: KVCache, profile: Profile) -> int:
    known = cache._metadata.rope_regime
    return rope_regime(profile, cache.length) if known is None else known


def _take_request(
    named: Inputs, cache: KVCache | None, model: Any, profile: Profile, weights: WeightInfo
) -> tuple[Past, StepRequest]:
    """Remove from `named` all that describes tokens, and check it against the cache."""
    past, first_state = None, None
    if cache is not None:
        past, device = validate_cache(cache._past, cache._metadata, profile, weights.dtype), weights.device
        # An offloaded cache moves its layers by itself.
        is_callers_kind = isinstance(past.state, OpaqueState) and past.state.axes is None
        if device is not None and past.device != device and not is_callers_kind:
            past = past.map(lambda tensor: tensor.to(device))
        if not past.tokens.width and past.source is None:
            first_state, past = past.state, None
    labels, last_rows = arguments.take_labels(named, profile), arguments.take_last_rows(named)
    # With images or audio among the inputs, ids outside the vocabulary may mark their places.
    media_names = [name for name, item in named.items() if is_media(name, item)]
    vocabulary = None if media_names else weights.vocabulary

    signature, prefix, source = profile.route.signature, "", None
    if signature.seq2seq:
        source = take_source(named, past or Past(Tokens.empty(1)), profile, vocabulary)
        prefix, vocabulary = "decoder_", getattr(model.config, "decoder_vocab_size", None) or vocabulary
        if labels is not None and not (past and past.tokens.width) and "decoder_inputs_embeds" not in named:
            named.setdefault("decoder_input_ids", decoder_ids_for(labels, model, signature.pad_id).to(labels.device))
    fields = arguments.take_fields(named, prefix, vocabulary)
    mask = named.pop(prefix + "attention_mask", None)
    if past is None or not past.tokens.width:
        # The cache will remember these, and the caller may write to them.
        fields = {name: field.clone() for name, field in fields.items()}
        mask = None if mask is None else mask.clone()
    new = Tokens.of(fields)
    assumed = cache is not None and cache._metadata.mask_assumed
    past, new = arguments.split_mask(
        mask, prefix + "attention_mask", new, past or Past(Tokens.empty(new.batch), first_state), assumed
    )
    if source is not None:
        if source.tokens.batch != new.batch:
            raise InputError(f"The source's batch size is {source.tokens.batch}, but the decoder's is {new.batch}.")
        past = past._replace(source=source)
    arguments.check_cache_position(named, past, new)
    arguments.check_length(past.tokens, new, profile.position_limit, profile.name)
    media = None
    if media_names and source is None:
        given = {name: named.pop(name).clone() for name in media_names}
        media = Media.of(given, fields.get("input_ids"), profile.placeholders, past.tokens.width, new.width)
    if labels is None:
        return past, StepRequest(new, None, last_rows, False, media)
    if last_rows:
        raise InputError("labels need the logits of every token, so they cannot go with logits_to_keep.")
    return past, StepRequest(new, arguments.aligned_labels(labels, new, profile, vocabulary), media=media)


def _output(step: StepResult, job: Job, request: StepRequest, model: Any) -> ForwardOutput:
    result = step.output
    for name, asked in (("hidden_states", job.hidden_states), ("attentions", job.attentions)):
        if asked and getattr(result, name) is None:
            raise UnsupportedError(
                f"{type(model).__name__} gave no {name} with {versions}. Call without output_{name}."
            )
    name = result.main_name or ("last_hidden_state" if is_headless(model) else "logits")
    main = result.main[:, -request.last_rows :] if request.last_rows and result.main.dim() == 3 else result.main
    if name not in ("logits", "last_hidden_state") and request.new.padding > job.route.padding:
        raise UnsupportedError(f"{type(model).__name__} gives {name}, which compat cannot realign. Pad on the right.")
    output = ForwardOutput()
    output.logits = main if name == "logits" else None
    output.last_hidden_state = main if name == "last_hidden_state" else None
    output.cache = None
    output.loss = result.loss
    output.hidden_states = result.hidden_states if job.hidden_states else None
    output.attentions = result.attentions if job.attentions else None
    output.native = result.native
    output._mask = request.new.mask
    return output


def _next_cache(step: StepResult, job: Job, metadata: CacheMetadata, wants_state: bool) -> KVCache:
    past = step.past if wants_state else step.past.without_state()
    if job.options and any(not name.startswith("output_") for name in job.options):
        past = past.without_tokens()
    return KVCache(past, metadata, step.output.cache)
