"""The set-up of one generation, which `generate` and `stream` share."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

import torch
from torch import nn

from .._cache.access import as_kvcache
from .._forward import arguments
from .._inputs import Inputs, InputsLike, moved_in_place, named_inputs
from .._model import configs
from .._model.signatures import overrides
from .._model.special_tokens import TOKEN_IDS, end_tokens
from .._probes.inspection import Inspection
from .._probes.profile import Profile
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
    inspection: Inspection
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
    def profile(self) -> Profile:
        return self.inspection.profile

    @property
    def rows(self) -> int:
        """The number of returned rows."""
        return self.prompt.tail.batch * self.copies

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


def make_plan(
    model: nn.Module, inspection: Inspection, inputs: InputsLike | None, cache: object, keywords: Mapping[str, Any]
) -> Plan:
    inner, profile, weights = inspection[:3]
    head = inner.get_output_embeddings() or getattr(inner, "lm_head", None)  # early GPT-J does not report its head
    can_generate = getattr(inner, "can_generate", bool)()
    has_head = head is not None or can_generate
    # XLNet and PaliGemma attend both ways, and generate all the same.
    has_own_way = can_generate or len(overrides(type(inner), "prepare_inputs_for_generation")) > 1
    if not has_head or (profile.route.causal is False and (not has_own_way or "MaskedLM" in profile.name)):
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
    # A stream reads these later, and the cache keeps them.
    named.update({name: item.clone() for name, item in named.items() if isinstance(item, torch.Tensor)})
    if not has_tail:
        _infer_mask(named, options)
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
        inspection,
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


def _infer_mask(named: Inputs, options: Mapping[str, Any]) -> None:
    """As in upstream, without a mask the pad token is padding, unless it is also an end token."""
    ids, pad = named.get("input_ids"), options.get("pad_token_id")
    if ids is not None and "attention_mask" not in named and pad is not None and pad not in end_tokens(options):
        named["attention_mask"] = (ids != pad).long()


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
