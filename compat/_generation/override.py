"""Models whose class has a `generate` of its own, such as BLIP, or Whisper with timestamps. It gets the whole call."""

from __future__ import annotations

import copy
from typing import Any, Mapping, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from .._cache.access import as_kvcache, past_of
from .._cache.kvcache import KVCache
from .._cache.metadata import CacheMetadata
from .._inputs import Inputs, InputsLike, moved_in_place, named_inputs
from .._kv.media import per_token_names
from .._kv.past import Past
from .._kv.tokens import Tokens
from .._model.generate_overrides import is_running, override_of
from .._model.shallow_clone import shallow_clone
from .._model.signatures import Function, read_signature
from .._model.special_tokens import end_tokens, special_token_ids
from .._probes.decoding import known_options
from .._probes.inspection import Inspection
from .._probes.own_generate import generates_its_own_way
from ..errors import UnsupportedError
from .options import is_option
from .output import GenerateOutput
from .speech import OPTIONS as SPEECH_OPTIONS
from .speech import is_one_plain_window
from .stopping import Sink, StopTracker

_TEXT_INPUTS = frozenset(
    {"input_ids", "inputs_embeds", "attention_mask", "position_ids", "token_type_ids", "cache_position"}
    | {"decoder_input_ids", "decoder_attention_mask", "encoder_outputs"}
)


class OverrideCall(NamedTuple):
    model: nn.Module
    inspection: Inspection
    keywords: dict[str, Any]
    rows: int
    device: torch.device


def override_call(
    model: nn.Module, inspection: Inspection, inputs: InputsLike | None, cache: object, keywords: Mapping[str, Any]
) -> OverrideCall | None:
    """None if the model has no such `generate`, or if that would do nothing of its own with this call."""
    override = override_of(inspection.inner)
    if override is None or is_running(override):
        return None
    options = {name: value for name, value in keywords.items() if is_option(name)}
    named = named_inputs(inputs, **{name: value for name, value in keywords.items() if name not in options})
    if not _acts_on(override, inspection, named, options):
        return None
    given = as_kvcache(cache, inspection.inner)
    if "cache_position" in named or (
        given is not None and past_of(given).state is not None and given.input_ids is None
    ):
        raise UnsupportedError(
            f"{inspection.profile.name} has a generate of its own, which must compute the whole prompt. "
            "Pass all of it, and no cache."
        )
    moved_in_place(named, inspection.weights.device)
    tensors = Inputs(
        {name: item.clone() for name, item in named.items() if isinstance(item, Tensor)}
    )  # BLIP writes to them
    first = tensors.get("input_ids", next(iter(tensors.values()), torch.zeros(1)))
    options.pop("rollback", None)
    rows = len(first) * (options.get("num_return_sequences") or 1)
    return OverrideCall(model, inspection, {**named, **tensors, **options}, rows, first.device)


class _Rows(NamedTuple):
    prompt: Tensor  # as the model returned it
    prompt_mask: Tensor
    generated: Tensor
    native: object


def run_override(call: OverrideCall, sink: Sink | None) -> GenerateOutput:
    inspection = call.inspection
    ids = {
        **special_token_ids(inspection.inner),
        **{name: item for name, item in call.keywords.items() if name.endswith("_token_id")},
    }
    ends = [end for end in end_tokens(ids) if end is not None]
    pad = next((token for token in (ids.get("pad_token_id"), *ends) if isinstance(token, int)), 0)
    rows = _without_padding(call, pad) if _has_removable_padding(call) else _generated(call)
    stops = StopTracker(ends, pad, rows.generated.device, sink)
    stops.see(rows.generated.clone())
    output = GenerateOutput()
    output.native, (output.new_tokens, mask) = rows.native, stops.padded(rows.generated)
    output._sequences = torch.cat([rows.prompt, output.new_tokens], 1)
    output.attention_mask = torch.cat([rows.prompt_mask, mask], 1)
    # These tokens need not be what `forward` takes, so the cache does not offer to compute them again.
    unknown = Tokens({}, None, *output.attention_mask.shape)
    output.cache = KVCache(Past(unknown), CacheMetadata.of(inspection, None)._replace(mask_assumed=True))
    return output


def _has_removable_padding(call: OverrideCall) -> bool:
    """No probe shows that an override honours a mask, and BLIP's does not."""
    keywords = call.keywords
    ids, mask = keywords.get("input_ids"), keywords.get("attention_mask")
    if ids is None or mask is None or mask.shape != ids.shape or call.inspection.profile.route.signature.seq2seq:
        return False
    sees_rows = keywords.keys() & {"streamer", "prefix_allowed_tokens_fn", "return_dict_in_generate", "max_length"}
    tensors = (item for item in keywords.values() if isinstance(item, Tensor))
    return not sees_rows and not bool(mask.min()) and all(item.shape[:1] == ids.shape[:1] for item in tensors)


def _without_padding(call: OverrideCall, pad: int) -> _Rows:
    """One call for each length. The prompts come back padded on the left, and -1 marks a row's unused columns."""
    mask = call.keywords["attention_mask"]
    copies = call.rows // len(mask)
    prompts, generated = [mask[0]] * call.rows, [mask[0]] * call.rows
    for group in Tokens({}, mask, *mask.shape).rows_by_length():
        keywords = {name: item[group] if isinstance(item, Tensor) else item for name, item in call.keywords.items()}
        for name in (*(keywords.keys() & _TEXT_INPUTS), *per_token_names(keywords)):
            keywords[name] = keywords[name][mask[group] == 1].view(len(group), -1, *keywords[name].shape[2:])
        part = _generated(call._replace(keywords=keywords))
        for own, row in enumerate(first * copies + later for first in group for later in range(copies)):
            prompts[row], generated[row] = part.prompt[own].flip(0), part.generated[own]
    prompt = pad_sequence(prompts, True, -1).flip(1)
    return _Rows(
        prompt.masked_fill(prompt < 0, pad), (prompt >= 0).long(), pad_sequence(generated, True, -1), part.native
    )


def _generated(call: OverrideCall) -> _Rows:
    keywords, inspection = dict(call.keywords), call.inspection
    prompts: list[Tensor] = []

    def see_prompt(input_ids: Tensor, scores: Tensor) -> Tensor:
        prompts[:] = prompts or [input_ids.clone()]
        return scores

    if "logits_processor" in known_options():
        processors = [*(keywords.get("logits_processor") or ()), see_prompt]
        keywords["logits_processor"] = transformers.LogitsProcessorList(processors)
    # A patched `generate` is bound to the model itself. A class's own may leave settings and state on it.
    model = call.model if "generate" in vars(inspection.inner) else _with_own_settings(call)
    with torch.no_grad():
        native = model.generate(**keywords)  # type: ignore[operator]
    sequences = native["sequences"] if isinstance(native, Mapping) and "sequences" in native else native
    sequences = getattr(sequences, "sequences", sequences[0] if isinstance(sequences, tuple) else sequences)
    if not isinstance(sequences, Tensor) or sequences.dim() != 2 or sequences.is_floating_point():
        raise UnsupportedError(
            f"{inspection.profile.name} generates something other than rows of tokens. Call its own generate."
        )

    width = _prompt_width(sequences, prompts[0] if prompts else keywords.get("input_ids"))
    mask = keywords.get("attention_mask")
    if inspection.profile.route.signature.seq2seq or mask is None or mask.shape[1] < width:
        mask = sequences.new_ones(len(sequences), width)
    mask = mask[:, :width].repeat_interleave(len(sequences) // len(mask), 0)
    return _Rows(sequences[:, :width], mask, sequences[:, width:], native)


def _acts_on(override: Function, inspection: Inspection, named: Inputs, options: Mapping[str, Any]) -> bool:
    inner, profile = inspection.inner, inspection.profile
    if "generate" in vars(inner):
        return True
    own_keywords = read_signature(override).keywords - _TEXT_INPUTS
    if "input_features" in named and hasattr(inner.config, "max_target_positions") and "language" in own_keywords:
        asked = own_keywords & named.keys() - {"input_features", *SPEECH_OPTIONS}
        return bool(asked) or not is_one_plain_window(inner, named["input_features"], options)
    if named.keys() - _TEXT_INPUTS or profile.findings.twin_config is None or not profile.route.per_token:
        return True
    return generates_its_own_way(profile)


def _with_own_settings(call: OverrideCall) -> nn.Module:
    model: nn.Module = shallow_clone(call.inspection.profile.fixes.applied_to(call.model))
    for module in model.modules():
        if vars(module).get("generation_config") is not None:
            module.generation_config = copy.deepcopy(module.generation_config)
    return model


def _prompt_width(sequences: Tensor, prompt: Tensor | None) -> int:
    """Some models return the prompt that their search began with, and some leave it out."""
    if prompt is None or prompt.shape[1] > sequences.shape[1]:
        return 0
    return prompt.shape[1] if torch.equal(prompt[0], sequences[0, : prompt.shape[1]]) else 0
