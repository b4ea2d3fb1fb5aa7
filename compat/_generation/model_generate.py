"""Options that need the real model, such as a static cache, are left to the model's own `generate`."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from .._cache.access import past_of
from .._kv.past import right_padded
from .._kv.tokens import Tokens
from .._model.configs import keeps_position_offset
from .._model.shallow_clone import shallow_clone
from .._model.wrappers import unwrap
from .._probes.decoding import known_options, own_generate_fault
from .._probes.versions import versions
from ..errors import UnsupportedError
from .options import settings_on
from .plan import Plan
from .search import SearchResult, read_native, release_options
from .stopping import StopTracker

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_NEED_THE_REAL_MODEL = (
    *("cache_implementation", "output_attentions", "output_hidden_states", "guidance_scale", "penalty_alpha"),
    *("dola_layers", "custom_generate", "assistant_early_exit", "assistant_tokenizer", "use_mtp", "speculation_type"),
)
_COUNT_PADDING = ("repetition_penalty", "no_repeat_ngram_size")


def needs_own_generate(plan: Plan) -> str | None:
    prompt = plan.prompt
    # Such models extend their inputs for each new token in a way of their own.
    has_token_rows = any(getattr(item, "shape", ())[:2] == prompt.tokens[2:] for item in prompt.others.values())
    if prompt.all_media and (has_token_rows or keeps_position_offset(unwrap(plan.model))):
        return next(iter(prompt.all_media))
    return next((name for name in _NEED_THE_REAL_MODEL if name in plan.options), None)


def own_generate(plan: Plan, stops: StopTracker, is_watched: bool) -> SearchResult:
    """The whole prompt is computed again, and the returned cache holds the tokens alone."""
    prompt, reason, profile = plan.prompt, needs_own_generate(plan), plan.profile
    tokens, seq2seq = prompt.tokens, profile.route.signature.seq2seq
    held = None if prompt.cache is None or not prompt.cache.length else past_of(prompt.cache)
    if not tokens.fields or (held and (not held.tokens.fields or (held.media and not prompt.all_media))):
        raise UnsupportedError(f"{reason} must compute the cached tokens again, but the cache does not know them.")
    if tokens.mask is not None and (plan.min_length or plan.options.keys() & _COUNT_PADDING):
        raise UnsupportedError(f"With {reason}, upstream counts padding towards penalties and min_length. Do not pad.")
    kind = plan.options.get("cache_implementation")
    # A cache that is rounded or kept on another device cannot be checked on a twin, so the usual one is.
    checked = kind if kind and not kind.startswith(("quantized", "offloaded")) else None
    fault = own_generate_fault(profile, checked, tokens.mask is not None)
    if fault:
        raise UnsupportedError(f"{profile.name} cannot take {reason} with {versions}: its generate {fault}.")

    aligned: Tokens = tokens.left_aligned().filled(plan.pad)
    prefix = "decoder_" if seq2seq else ""
    inputs: dict[str, Any] = {prefix + name: field for name, field in aligned.fields.items()}
    if aligned.mask is not None or not seq2seq:
        inputs[prefix + "attention_mask"] = aligned.full_mask(plan.device)
    source = dict(prompt.source)
    if seq2seq:
        inputs["decoder_start_token_id"] = int(aligned.fields["input_ids"][0, 0])
        if "attention_mask" in source and source.keys() & {"input_ids", "inputs_embeds"}:
            name = "input_ids" if "input_ids" in source else "inputs_embeds"
            in_order = right_padded(Tokens.of({name: source[name]}, source["attention_mask"]), plan.pad)
            source.update(in_order.fields, attention_mask=in_order.full_mask(plan.device))
    width = aligned.width if "input_ids" in aligned.fields else 0
    options = release_options(plan, width, stops)
    options.update({name: plan.options[name] for name in ("tokenizer", "use_cache") if name in plan.options})
    if "max_new_tokens" in known_options():
        options["max_new_tokens"] = options.pop("max_length") - width
    if is_watched and plan.beams == 1 and "streamer" in known_options():
        options["streamer"] = stops
    # Upstream keeps a static cache on the model, and reads defaults from it that the plan has already applied.
    model = shallow_clone(plan.model, eager="output_attentions" in options)
    _forget_generation_settings(unwrap(model))
    native = model.generate(**inputs, **source, **prompt.others, **prompt.all_media, **options)
    return SearchResult(*read_native(plan, native, width, stops), None, native)


def _forget_generation_settings(model: PreTrainedModel) -> None:
    if getattr(model, "generation_config", None) is not None:
        model.generation_config = type(model.generation_config)()
        return
    model.config, blank = copy.copy(model.config), type(model.config).__mro__[-2]()
    vars(model.config).update({name: getattr(blank, name, None) for name in settings_on(model.config)})
