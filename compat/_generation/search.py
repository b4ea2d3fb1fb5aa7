"""The usual route: the release's own `generate` drives a proxy model whose logits come from a `Decoder`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import torch
import transformers
from torch import Tensor

from .._cache.kvcache import KVCache
from .._execution.generation_proxy import GenerationProxy
from .._forward.arguments import check_keywords
from .._inputs import Inputs
from .._kv.tokens import Tokens
from .._model.wrappers import unwrap
from .._probes import decoding
from .._probes.inspection import inspect_model
from ..errors import InputError
from .beams import BeamRules, has_scorer, has_whole_search, set_beam_rules
from .decoder import Decoder
from .options import unsupported
from .plan import Plan
from .processors import PaddingAwareProcessor, forcing
from .stopping import StopTracker, beam_criterion

if TYPE_CHECKING:
    from transformers.utils import ModelOutput

_PROCESSED = ("logits_processor", "bad_words_ids", "repetition_penalty", "no_repeat_ngram_size", "suppress_tokens")
_HANDLED_BY_COMPAT = (
    "use_cache",
    "rollback",
    "prefill_chunk_size",
    "streamer",
    "tokenizer",
    "stop_strings",
    "stopping_criteria",
)


class SearchResult(NamedTuple):
    new_tokens: Tensor
    mask: Tensor
    cache: KVCache | None  # None: the caller makes one of the tokens alone
    native: object


def search(plan: Plan, stops: StopTracker, is_watched: bool) -> SearchResult:
    """`is_watched` says that someone is waiting for each token."""
    shown, real = shown_prompt(plan)
    width = shown.shape[1]
    options = release_options(plan, width, stops)
    for_beams = beam_rules(plan)
    rules = take_processor(plan, options, real, takes_all=for_beams is not None and not has_scorer(GenerationProxy))
    is_beam = plan.beams > 1
    drafts = "assistant_model" in options or "prompt_lookup_num_tokens" in options
    processors = [*([rules] if rules else []), *_source_processors(plan, options), *options.get("logits_processor", [])]
    in_search = "logits_processor" in decoding.known_options()
    if processors and in_search:
        options["logits_processor"] = transformers.LogitsProcessorList(processors)
    if "use_cache" in decoding.known_options():
        options["use_cache"] = drafts
    if drafts:
        _set_up_drafts(plan, options, width)
    # A release that cannot see an ending goes on until compat has seen them all.
    must_watch = not is_beam and (plan.ends[1:] or "stopping_criteria" in options) and not decoding.stops_single_rows()
    watches = (is_watched or must_watch) and not is_beam
    has_streamer = "streamer" in decoding.known_options()
    if watches and has_streamer:
        options["streamer"] = stops
    route = plan.profile.route
    decoder = Decoder(plan.model, plan.inspection, plan.prompt, plan.options, drafts)

    def logits(ids: Tensor, count: int) -> Tensor:
        generated = ids[:, width:]
        if watches and not has_streamer:
            stops.see(generated[:, stops.width :])
        if stops.all_ended and plan.ends and not drafts:
            return forcing(torch.zeros(len(ids), 1, plan.vocabulary, device=ids.device), plan.ends[0])
        if route.pad_id_is_special and plan.ends:  # the padding of an ended row would cost every row its cache
            generated = generated.masked_fill((generated == plan.ends[0]).long().cumsum(1) > 0, plan.ends[0])
        scores = decoder.logits(generated, count, is_beam).to(ids.device)
        for processor in () if in_search or for_beams else processors:
            scores = processor(ids, scores[:, -1])[:, None]
        return scores

    proxy = GenerationProxy.of(logits, plan.vocabulary, plan.device, drafts)
    if for_beams is not None:
        set_beam_rules(proxy, for_beams, options, () if in_search else processors)
    native = proxy.generate(shown, attention_mask=torch.ones_like(shown), **options)
    proxy.__dict__.clear()  # the rules refer back to it, which would keep the decoder's cache until a collection
    new_tokens, mask = read_native(plan, native, width, stops)
    return SearchResult(new_tokens, mask, decoder.cache_for(new_tokens, mask), native)


def beam_rules(plan: Plan) -> BeamRules | None:
    """None unless this is a search whose rules compat must set, and can."""
    options = plan.options
    if plan.beams == 1 or options.keys() & {"num_beam_groups", "constraints", "force_words_ids"}:
        return None
    if not has_scorer(GenerationProxy) and (options.get("do_sample") or not has_whole_search(GenerationProxy)):
        return None
    return BeamRules(plan.beams, plan.max_new, options.get("length_penalty", 1.0), options.get("early_stopping", False))


def shown_prompt(plan: Plan) -> tuple[Tensor, Tensor]:
    """The ids that processors and criteria see, padded on the left, and which of them are real."""
    prompt = plan.prompt
    if prompt.ids is not None:
        tokens = Tokens({"input_ids": prompt.ids}, prompt.tokens.mask, *prompt.ids.shape)
    elif "input_ids" in prompt.tail.fields:
        tokens = prompt.tail
    else:  # embeddings have no ids; a search needs one column to start from
        nothing = torch.zeros(prompt.tail.batch, 1, dtype=torch.long, device=plan.device)
        tokens = Tokens({"input_ids": nothing}, nothing, *nothing.shape)
    tokens = tokens.left_aligned().filled(plan.pad)
    return tokens.fields["input_ids"], tokens.full_mask(plan.device)


def release_options(plan: Plan, width: int, stops: StopTracker) -> dict[str, Any]:
    """The plan in the spelling of any release, for a prompt that is shown as `width` columns."""
    options = {name: value for name, value in plan.options.items() if name not in _HANDLED_BY_COMPAT}
    options.update(max_length=width + plan.max_new, pad_token_id=plan.pad)
    fewest = max(plan.min_new, plan.min_length - plan.prompt.tokens.width)
    if fewest > 0 and plan.ends:
        options["min_length"] = width + min(fewest, plan.max_new - ("forced_eos_token_id" in options))
    if plan.ends[1:] and decoding.takes_several_end_tokens():
        options["eos_token_id"] = plan.ends
    elif plan.ends[1:] and plan.beams > 1:
        raise unsupported("Beam search with several end tokens", "4.26")
    elif plan.ends:
        options["eos_token_id"] = plan.ends[0]
    if any(name.startswith("output_") for name in options):
        options["return_dict_in_generate"] = True  # without it, upstream drops what was asked for
    criteria = list(plan.options.get("stopping_criteria", []))
    if "stop_strings" in plan.options:
        if "tokenizer" not in plan.options:
            raise InputError("stop_strings needs the tokenizer: pass tokenizer=.")
        criteria.append(transformers.StopStringCriteria(plan.options["tokenizer"], plan.options["stop_strings"]))
    if criteria:
        stop = beam_criterion(criteria) if plan.beams > 1 else stops.criterion(criteria, width)
        options["stopping_criteria"] = transformers.StoppingCriteriaList([stop])
    return options


def read_native(plan: Plan, native: Tensor | ModelOutput, width: int, stops: StopTracker) -> tuple[Tensor, Tensor]:
    generated = getattr(native, "sequences", native)[:, width:]
    is_cut_short = plan.options.keys() & {"max_time", "stop_strings", "stopping_criteria"}
    if plan.beams > 1 and plan.ends and generated.shape[1] < plan.max_new and not is_cut_short:
        # To 3.1, beam search leaves out the end token if all its results are equally long.
        generated = torch.cat([generated, generated.new_full((len(generated), 1), plan.ends[0])], 1)
    stops.see(generated[:, stops.width :])
    return stops.padded(generated)


def take_processor(
    plan: Plan, options: dict[str, Any], real: Tensor, takes_all: bool = False
) -> PaddingAwareProcessor | None:
    """Take from `options` those that the release would get wrong, or lacks."""
    lengths = torch.tensor(plan.prompt.tokens.counts(), device=plan.device)
    is_padded = not bool(real.min()) or real.shape[1] != plan.prompt.tokens.width
    names = [name for name in ("forced_bos_token_id", "forced_eos_token_id") if name not in decoding.known_options()]
    names += ["bad_words_ids"] if takes_all else []
    if is_padded or takes_all:
        names += ["repetition_penalty", "no_repeat_ngram_size", "forced_bos_token_id", "forced_eos_token_id"]
    taken = {name: options.pop(name) for name in names if name in options}
    lacks_ends = takes_all or (plan.ends[1:] and not decoding.takes_several_end_tokens())
    if (plan.min_length and is_padded) or ((plan.min_length or plan.min_new) and lacks_ends):
        options.pop("min_length", None)
        taken["min_length"] = (lengths + plan.min_new).clamp(min=plan.min_length)
    return PaddingAwareProcessor(real, lengths, plan.max_new, plan.ends, taken) if taken else None


def _source_processors(plan: Plan, options: dict[str, Any]) -> list[Any]:
    """The proxy has no encoder, so the options that look at the source are set up here."""
    classes = {
        "encoder_no_repeat_ngram_size": "EncoderNoRepeatNGramLogitsProcessor",
        "encoder_repetition_penalty": "EncoderRepetitionPenaltyLogitsProcessor",
    }
    source = plan.prompt.source
    processors = []
    for name in [name for name in classes if name in options and plan.profile.route.signature.seq2seq]:
        if "input_ids" not in source:
            raise InputError(f"{name} needs the source as ids.")
        ids = source["input_ids"]
        rows = [row[mask == 1][None] for row, mask in zip(ids, source.get("attention_mask", torch.ones_like(ids)))]
        home = getattr(transformers, "generation", None) or transformers.generation_logits_process
        value = options.pop(name)
        processors.append(_row_by_row([getattr(home, classes[name])(value, row) for row in rows]))
    return processors


def _row_by_row(processors: list[Any]) -> Callable[[Tensor, Tensor], Tensor]:
    def process(input_ids: Tensor, scores: Tensor) -> Tensor:
        each = len(scores) // len(processors)
        rows = zip(input_ids, scores)
        return torch.cat([processors[i // each](ids[None], row[None]) for i, (ids, row) in enumerate(rows)])

    return process


def _set_up_drafts(plan: Plan, options: dict[str, Any], width: int) -> None:
    if plan.rows * plan.beams > 1:
        raise InputError("Assisted decoding takes one row, one beam and one returned sequence.")
    asks_for_processing = options.keys() & {*_PROCESSED, "min_length", "forced_eos_token_id", "do_sample"}
    if asks_for_processing and not decoding.assisted_decoding_applies_processors():
        raise unsupported(f"Assisted decoding with {min(asks_for_processing)}", "4.35")
    options.setdefault("eos_token_id", plan.vocabulary)  # from 4.37, drafting fails without one on most releases
    if "assistant_model" not in options:
        return
    assistant, inner = options["assistant_model"], unwrap(options["assistant_model"])
    inspection = inspect_model(assistant)
    profile, device = inspection.profile, inspection.weights.device or plan.device
    prompt = plan.prompt
    if prompt.ids is None or profile.route.signature.seq2seq != plan.profile.route.signature.seq2seq:
        raise InputError("assistant_model must be of the same kind as the model, and needs the whole prompt as ids.")
    check_keywords(Inputs(prompt.source, **prompt.all_media), assistant, profile)
    decoder = Decoder(assistant, inspection, prompt.for_assistant(prompt.ids, device), {}, drafts=True)

    def logits(ids: Tensor, count: int) -> Tensor:
        scores = decoder.logits(ids[:, width:].to(device), 1).to(ids.device)
        if scores.shape[-1] != plan.vocabulary:
            raise InputError("assistant_model has another vocabulary. Pass tokenizer= and assistant_tokenizer= too.")
        return scores

    proxy = options["assistant_model"] = GenerationProxy.of(logits, plan.vocabulary, plan.device, drafts=True)
    # Upstream reads the schedule of drafts from the assistant's settings, and writes to them.
    for name in ("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"):
        value = options.get(name, getattr(getattr(inner, "generation_config", None), name, None))
        if value is not None:
            setattr(proxy.generation_config, name, value)
