"""The set-up of one generation, which `generate` and `stream` share."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

import torch
from torch import nn

from .._cache.access import as_kvcache
from .._forward import arguments
from .._inputs import InputsLike, moved_in_place, named_inputs
from .._model import configs
from .._model.special_tokens import TOKEN_IDS, end_tokens
from .._model.wrappers import unwrap, weight_info
from .._probes.profile import Profile, profile_of
from ..errors import InputError, UnsupportedError, suggestion
from .options import is_option, option_names, resolve
from .prompt import Prompt, take_prompt
from .speech import OPTIONS as SPEECH_OPTIONS

DEFAULT_NEW_TOKENS = 20
_NEED_THE_WHOLE_SEQUENCE = (
    "repetition_penalty",
    "no_repeat_ngram_size",
    "logits_processor",
    "prefix_allowed_tokens_fn",
)
_NOT_FOR_GENERATE = ("labels", "logits_to_keep", "donate")


class Plan(NamedTuple):
    model: nn.Module
    profile: Profile
    prompt: Prompt
    options: dict[str, Any]  # those left for the release, without lengths and end tokens
    max_new: int
    min_new: int
    min_length: int  # counts each row's real tokens
    ends: list[int]
    pad: int
    vocabulary: int
    has_hidden_prefix: bool  # a tail was given after a cache that does not know its tokens

    @property
    def beams(self) -> int:
        return int(self.options.get("num_beams", 1))

    @property
    def copies(self) -> int:
        """The number of returned rows for each row of the prompt."""
        return int(self.options.get("num_return_sequences", 1))

    @property
    def device(self) -> torch.device:
        return self.prompt.tail.device


def make_plan(model: nn.Module, inputs: InputsLike | None, cache: object, keywords: Mapping[str, Any]) -> Plan:
    inner = unwrap(model)
    profile = profile_of(inner)
    weights = weight_info(inner, profile.embedding_path)
    head = inner.get_output_embeddings() or getattr(inner, "lm_head", None)  # early GPT-J does not report its head
    if profile.route.causal is False or (head is None and not getattr(inner, "can_generate", bool)()):
        raise UnsupportedError(f"{profile.name} cannot generate: that needs a causal model with a language-model head.")
    options = resolve({name: value for name, value in keywords.items() if is_option(name)}, inner)
    named = named_inputs(inputs, **{name: value for name, value in keywords.items() if not is_option(name)})
    for name in _NOT_FOR_GENERATE:
        if name in named:
            raise InputError(f"generate takes no keyword {name!r}. {suggestion(name, option_names())}")
    speech = {name: named.pop(name) for name in SPEECH_OPTIONS if name in named and profile.route.signature.seq2seq}
    arguments.check_keywords(named, model, profile, also=option_names)
    named.update(speech)
    moved_in_place(named, weights.device)
    has_tail = "cache_position" in named
    prompt = take_prompt(named, as_kvcache(cache, inner), options, profile, model)

    has_hidden_prefix = has_tail and not prompt.tokens.fields
    for name in _NEED_THE_WHOLE_SEQUENCE if has_hidden_prefix else ():
        if name in options:
            raise UnsupportedError(
                f"{name} must see the whole sequence, but the cache does not know its tokens. "
                "Pass the whole sequence as inputs, or give input_ids= to KVCache.from_native."
            )
    beams, copies = options.get("num_beams", 1), options.get("num_return_sequences", 1)
    if copies > beams and (beams > 1 or not options.get("do_sample")):
        raise InputError(f"num_return_sequences={copies} needs as many beams, or do_sample=True without beams.")
    ends = end_tokens(options)
    pad = options.get("pad_token_id", -1)
    for name in TOKEN_IDS:
        options.pop(name, None)
    # A quantized head has packed weights, and BART to 3.5 builds a head on demand, whose own sizes are swapped.
    weight = getattr(head, "weight", None)
    is_plain = type(head) is torch.nn.Linear and weight is not None and weight.dim() == 2
    vocabulary = len(weight) if weight is not None and is_plain else configs.setting(inner.config, ("vocab_size",)) or 0
    min_new, min_length = options.pop("min_new_tokens", 0), options.pop("min_length", 0)
    return Plan(
        model,
        profile,
        prompt,
        options,
        _take_max_new(options, prompt, profile),
        min_new,
        0 if min_new else min_length,
        ends,
        next((token for token in (pad, *ends) if 0 <= token < vocabulary), 0),
        vocabulary,
        has_hidden_prefix,
    )


def _take_max_new(options: dict[str, Any], prompt: Prompt, profile: Profile) -> int:
    max_new, max_length, width = (
        options.pop("max_new_tokens", None),
        options.pop("max_length", None),
        prompt.tokens.width,
    )
    if max_new is not None:
        return int(max_new)
    if max_length is None:
        room = (
            DEFAULT_NEW_TOKENS
            if profile.position_limit is None
            else profile.position_limit - max(prompt.tokens.counts())
        )
        return max(1, min(DEFAULT_NEW_TOKENS, room))
    if max_length <= width:
        raise InputError(f"max_length is {max_length}, but the prompt already has {width} tokens. Use max_new_tokens.")
    return int(max_length - width)
