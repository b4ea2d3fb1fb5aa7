"""The options of one generation: the caller's over the model's, in the newest spelling."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any, Mapping

import transformers
from torch import Tensor

from .._model.special_tokens import TOKEN_IDS, special_token_ids
from .._probes.decoding import known_options
from .._probes.versions import versions
from ..changes.generate_options import FIRST_RELEASE
from ..errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

# compat honours these itself where a release cannot.
ON_EVERY_RELEASE = frozenset(
    {"max_new_tokens", "min_new_tokens", "forced_bos_token_id", "forced_eos_token_id", "use_cache"}
    | {"streamer", "tokenizer", "assistant_tokenizer", "prefill_chunk_size", "generation_config", "rollback"}
)
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
_BEAMS = ("length_penalty", "early_stopping")
# The value at which an option asks for nothing, where that is not None, False, 0 or empty.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("num_beams", "num_beam_groups", "num_return_sequences", "guidance_scale"), 1),
    **dict.fromkeys(("temperature", "top_p", "typical_p", "length_penalty"), 1),
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty"), 1),
    "top_k": 50,
    "use_cache": True,
    "cache_implementation": "dynamic",
}
# What a release before 5.0 fills in, which says nothing of the model.
_FILLED_IN: dict[str, tuple[Any, ...]] = {
    "max_length": (20,),
    "num_assistant_tokens": (5, 20),
    "num_assistant_tokens_schedule": ("heuristic", "constant"),
    "assistant_confidence_threshold": (0.4,),
    "assistant_lookbehind": (10,),
    "target_lookbehind": (10,),
}
_NOT_OPTIONS = frozenset(
    {"attention_mask", "decoder_input_ids", "transformers_version", "generation_kwargs", "forced_decoder_ids"}
)


def is_option(name: str) -> bool:
    return name not in _NOT_OPTIONS and (name in known_options() or name in ON_EVERY_RELEASE or name in FIRST_RELEASE)


def option_names() -> set[str]:
    return {
        name for name in (*known_options(), *ON_EVERY_RELEASE, *FIRST_RELEASE) if is_option(name) and name[0] != "_"
    }


def resolve(given: Mapping[str, Any], model: PreTrainedModel) -> dict[str, Any]:
    """Only the options that ask for something. A given None switches the model's own setting off."""
    given = dict(given)
    inherited = {**model_settings(model), **_chosen_in(given.pop("generation_config", None))}
    merged = {**inherited, **given}
    if merged.get("do_sample") and merged.get("top_k", 1) is None:
        merged["top_k"] = 0  # left out, it would be upstream's 50
    unused = (() if merged.get("do_sample") else _SAMPLING) + (() if (merged.get("num_beams") or 1) > 1 else _BEAMS)
    for absolute, relative in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if given.get(absolute) is not None and relative not in given:
            unused += (relative,)
    options: dict[str, Any] = {
        name: value.tolist() if name.endswith("_token_id") and isinstance(value, Tensor) else value
        for name, value in merged.items()
        if asks_for_something(name, value) and (name in given or name not in unused)
    }
    for name in options:
        if name not in ON_EVERY_RELEASE and name not in known_options():
            origin = "" if name in given else f" The model's generation config sets it; pass {name}=None to do without."
            raise unsupported(name, FIRST_RELEASE[name], origin)
    for name in ("max_new_tokens", "max_length", "num_beams", "num_return_sequences", "prefill_chunk_size"):
        if name in options and not (hasattr(options[name], "__index__") and options[name] >= 1):
            raise InputError(f"{name} must be an integer of at least 1, not {options[name]!r}.")
    return options


def unsupported(what: str, first_release: str, advice: str = "") -> UnsupportedError:
    return UnsupportedError(f"{what} needs transformers {first_release} or later, and this is {versions}.{advice}")


def asks_for_something(name: str, value: object) -> bool:
    if value is None or (isinstance(value, (list, tuple, dict, str)) and not value):
        return False
    if name in _NEUTRAL:
        return bool(value != _NEUTRAL[name])
    is_number = name.endswith("_token_id") or name.startswith("max_") or name == "assistant_confidence_threshold"
    return is_number or not isinstance(value, (int, float)) or bool(value)


def settings_on(config: PreTrainedConfig) -> dict[str, Any]:
    if config is None:
        return {}
    settings = {
        name: value
        for name, value in vars(config).items()
        if name[0] != "_"
        and is_option(name)
        and asks_for_something(name, value)
        and value not in _FILLED_IN.get(name, ())
    }
    if settings.get("cache_implementation") == "hybrid":  # Gemma's name for the cache that it has in any case
        del settings["cache_implementation"]
    return settings


def _chosen_in(config: PreTrainedConfig) -> dict[str, Any]:
    """The settings of a config that the caller passed, also those that switch one of the model's off."""
    if config is None or isinstance(config, Mapping):
        return {name: value for name, value in (config or {}).items() if is_option(name)}
    # Before 5.0 an unset do_sample reads as False. Sampling against the caller's word would be the worse mistake.
    blank = {**vars(type(config)()), "do_sample": None}
    return {
        name: value
        for name, value in vars(config).items()
        if name[0] != "_" and is_option(name) and value != blank.get(name)
    }


def model_settings(model: PreTrainedModel) -> dict[str, Any]:
    config, own = model.config, getattr(model, "generation_config", None)
    # Before 4.26 the settings are on the model's config, and to 4.57 a change made there still counts.
    on_config = settings_on(config) if own is None or getattr(own, "_from_model_config", False) else {}
    for name in ("output_attentions", "output_hidden_states", *TOKEN_IDS):
        on_config.pop(name, None)
    if getattr(config, "force_bos_token_to_be_generated", False):  # BART's spelling to 4.3
        on_config.setdefault("forced_bos_token_id", config.bos_token_id)
    chosen = settings_on(own)
    # Once the generation config has been changed, it alone counts.
    if on_config.keys() - chosen.keys() and _was_changed(own):
        on_config = {}
    settings = {**on_config, **chosen, **special_token_ids(model)}
    if own is not None and vars(own).get("top_k", 1) is None and _fills_in_top_k():
        settings["top_k"] = None
    settings.pop("use_cache", None)  # training often leaves it off, and a cache changes nothing but the time
    return settings


def _was_changed(settings: GenerationConfig) -> bool:
    return hasattr(settings, "_original_object_hash") and bool(settings._original_object_hash != hash(settings))


@lru_cache(maxsize=None)
def _fills_in_top_k() -> bool:
    """Before 5.0 it does, so there None was chosen."""
    return transformers.GenerationConfig().top_k is not None
