"""The model's own `generate`: for options that need the real model, and where the proxy is not proven equal to it."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor

from .._cache.access import past_of
from .._kv.media import Media, per_token_names
from .._kv.past import Past, right_padded
from .._kv.tokens import Tokens
from .._model.configs import keeps_position_offset
from .._model.generate_overrides import bypass_override
from .._model.shallow_clone import shallow_clone
from .._model.wrappers import has_invocation_tokens, unwrap
from .._probes.decoding import known_options
from .._probes.own_generate import generates_its_own_way, own_generate_fault
from .._probes.versions import versions
from ..errors import UnsupportedError
from .beams import has_scorer, set_beam_rules
from .options import settings_on
from .plan import Plan
from .search import SearchResult, beam_rules, read_native, release_options, take_processor
from .stopping import StopTracker

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_NEED_THE_REAL_MODEL = (
    *("cache_implementation", "output_attentions", "output_hidden_states", "guidance_scale", "penalty_alpha"),
    *("dola_layers", "custom_generate", "assistant_early_exit", "assistant_tokenizer", "use_mtp", "speculation_type"),
)


def needs_own_generate(plan: Plan) -> bool:
    """The proxy computes the uncached forward of the sequence so far. Whether the model's own way may be another."""
    if _option_for_real_model(plan) or plan.profile.route.causal is False:
        return True
    if not _knows_whole_prompt(plan):
        return False
    if plan.model is not plan.inspection.inner and has_invocation_tokens(plan.model):
        return plan.beams == 1  # PEFT refuses beams there, and the proxy is right but slow
    # Before 4.26 a model's `generate` loses inputs that it does not expect.
    has_settings = getattr(plan.inspection.inner, "generation_config", None) is not None
    return has_settings and (_is_untried(plan) or _has_unproven_input(plan) or generates_its_own_way(plan.profile))


def _is_untried(plan: Plan) -> bool:
    """Upstream's own class, of which no twin runs. Other code's `generate` may not fit the release at all."""
    return plan.profile.route.per_token is None and type(plan.inspection.inner).__module__.startswith("transformers.")


def may_mistake_padding(plan: Plan) -> bool:
    """Whether the model's own `generate` would run, with no proof that it honours a mask. XLM's makes its own."""
    if not needs_own_generate(plan) or _option_for_real_model(plan):
        return False
    if not plan.profile.route.causal or _has_unproven_input(plan):
        return True
    return own_generate_fault(plan.profile, padded=True) is not None


def _option_for_real_model(plan: Plan) -> str | None:
    return next((name for name in _NEED_THE_REAL_MODEL if name in plan.options), None)


def _knows_whole_prompt(plan: Plan) -> bool:
    prompt = plan.prompt
    held = None if prompt.cache is None or not prompt.cache.length else past_of(prompt.cache)
    is_unknown = held is not None and held.state is not None and not held.tokens.fields
    return bool(prompt.tokens.fields) and not is_unknown and not (held and held.media and not prompt.all_media)


def _has_unproven_input(plan: Plan) -> bool:
    prompt, tokens = plan.prompt, plan.prompt.tokens
    if any(isinstance(item, Tensor) for item in prompt.others.values()):
        return True
    if prompt.all_media and keeps_position_offset(plan.inspection.inner):
        return True
    if not prompt.all_media and not any("type" in name for name in tokens.fields):
        return False
    ids, marks = tokens.fields.get("input_ids"), plan.profile.placeholders
    media = Media.of(prompt.all_media, ids, marks, 0, tokens.width) if prompt.all_media else None
    return not plan.profile.input_facts(Past(Tokens.empty(tokens.batch)), tokens, media).generates_alike


def _cache_options(plan: Plan) -> dict[str, bool]:
    """Switch the model's cache off where only that is wrong. Refuse an option that is wrong either way."""
    profile, option, kind = plan.profile, _option_for_real_model(plan), plan.options.get("cache_implementation")
    if plan.inspection.misnumbered or (plan.inspection.edit and not kind):
        return {"use_cache": False}
    if profile.route.causal is False and not kind:
        cached, uncached = (own_generate_fault(profile, use_cache=use_cache) for use_cache in (True, False))
        if cached and not cached.is_mismatch and (uncached is None or uncached.is_mismatch):
            return {"use_cache": False}  # with its cache it raises, as CPM-Ant does on 4.57
    if profile.route.causal is False or _has_unproven_input(plan) or generates_its_own_way(profile):
        return {}  # the uncached forward is no measure of what it does
    # A cache that is rounded or kept on another device cannot be checked on a twin, so the usual one is.
    checked = kind if kind and not kind.startswith(("quantized", "offloaded")) else None
    is_padded = plan.prompt.tokens.mask is not None
    fault = own_generate_fault(profile, checked, is_padded)
    if fault is None or option is None:
        return {}
    if (
        option.startswith(("output_", "guidance"))
        and not kind
        and not own_generate_fault(profile, None, is_padded, False)
    ):
        return {"use_cache": False}
    raise UnsupportedError(f"{profile.name} cannot take {option} with {versions}: its generate {fault.outcome}.")


def own_generate(plan: Plan, stops: StopTracker, is_watched: bool) -> SearchResult:
    """The whole prompt is computed again, and the returned cache holds the tokens alone."""
    prompt, profile = plan.prompt, plan.profile
    tokens, seq2seq = prompt.tokens, profile.route.signature.seq2seq
    if not _knows_whole_prompt(plan):
        reason = _option_for_real_model(plan) or profile.name
        raise UnsupportedError(f"{reason} must compute the cached tokens again, but the cache does not know them.")
    cache_options = _cache_options(plan)

    aligned: Tokens = tokens.left_aligned().filled(plan.pad)
    prefix = "decoder_" if seq2seq else ""
    inputs: dict[str, Any] = {prefix + name: field for name, field in aligned.fields.items()}
    if aligned.mask is not None or not seq2seq:
        inputs[prefix + "attention_mask"] = aligned.full_mask(plan.device)
    source = dict(prompt.source)
    if seq2seq:
        inputs["decoder_start_token_id"] = int(aligned.fields["input_ids"][0, 0])
        if source.keys() & {"input_ids", "inputs_embeds"}:
            name = "input_ids" if "input_ids" in source else "inputs_embeds"
            in_order = right_padded(Tokens.of({name: source[name]}, source.get("attention_mask")), plan.pad)
            source.update(in_order.fields, attention_mask=in_order.full_mask(plan.device))
    width = aligned.width if "input_ids" in aligned.fields else 0
    options = release_options(plan, width, stops)
    options.update({name: plan.options[name] for name in ("tokenizer", "use_cache") if name in plan.options})
    options.update(cache_options)
    rules = (
        take_processor(plan, options, aligned.full_mask(plan.device))
        if width and aligned.mask is not None and "logits_processor" in known_options()
        else None
    )
    processors = [*([rules] if rules else []), *options.get("logits_processor", ())]
    if processors:
        options["logits_processor"] = transformers.LogitsProcessorList(processors)
    if "max_new_tokens" in known_options():
        options["max_new_tokens"] = options.pop("max_length") - width
    if is_watched and plan.beams == 1 and "streamer" in known_options():
        options["streamer"] = stops
    # Upstream keeps a static cache on the model, and reads defaults from it that the plan has already applied.
    model = shallow_clone(profile.fixes.applied_to(plan.model), eager="output_attentions" in options)
    _forget_generation_settings(unwrap(model))
    bypass_override(unwrap(model))
    for_beams = beam_rules(plan)
    if for_beams is not None and has_scorer(type(unwrap(model))):
        set_beam_rules(unwrap(model), for_beams, options)
    extras = {**prompt.others, **prompt.all_media}
    for name in per_token_names(extras) if tokens.mask is not None else ():
        extras[name] = extras[name][torch.arange(tokens.batch)[:, None], tokens.padding_first()]
    native = model.generate(**inputs, **source, **extras, **options)
    return SearchResult(*read_native(plan, native, width, stops), None, native)


def _forget_generation_settings(model: PreTrainedModel) -> None:
    if getattr(model, "generation_config", None) is not None:
        model.generation_config = type(model.generation_config)()
        return
    model.config, blank = copy.copy(model.config), type(model.config).__mro__[-2]()
    vars(model.config).update({name: getattr(blank, name, None) for name in settings_on(model.config)})
