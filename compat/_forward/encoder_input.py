"""The encoder's side of an encoder-decoder call, and where its decoder starts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._execution.step import IGNORED_LABEL
from .._inputs import Inputs
from .._kv.media import is_media
from .._kv.past import EncoderInput, Past, right_padded
from .._kv.state import AttentionState
from .._kv.tokens import Padding, Tokens
from .._model.special_tokens import special_token_ids, start_token
from .._probes.profile import Profile
from ..errors import InputError
from .arguments import check_length, split_mask, take_fields

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_SIGNALS = ("input_values", "flattened_patches", "bbox")  # beside those that `is_media` knows


def take_source(named: Inputs, past: Past, profile: Profile, vocabulary: int | None) -> EncoderInput:
    """The source of this call: the cache's own if it has one, which a source given beside it must equal."""
    given = _given_source(named, vocabulary, "input_ids" in profile.route.signature.parameters)
    if given is None:
        if past.source is None:
            raise InputError(f"{profile.name} needs a source as inputs, unless its cache remembers one.")
        return past.source
    if past.source is not None:
        if not _is_same(given, past.source):
            raise InputError(
                "The cache was computed for another source, or for another batch size. Pass the same source, "
                "or None for inputs; a new source needs a new cache."
            )
        return past.source
    tokens = given.tokens
    if isinstance(past.state, AttentionState) and tokens.width and not given.signal:
        # A native cache comes without its source; its cross-attention keys are in the caller's columns.
        cross = past.state.layers[0].tensors[2]
        if (len(cross), cross.shape[2]) != (tokens.batch, tokens.width):
            raise InputError(f"The cache was computed for another source, of shape [{len(cross)}, {cross.shape[2]}].")
        return given._replace(tokens=tokens.cloned())
    if given.states is not None or given.signal or (past.state is not None and past.tokens.width):
        return given._replace(tokens=tokens.cloned())
    limit = profile.source_limit
    check_length(Tokens.empty(tokens.batch), tokens, limit, f"{profile.name}'s encoder")
    if not min(tokens.counts()):
        raise InputError("A row of the source has no real token.")
    # Encoders count positions from the first column, so padding must come last.
    if tokens.padding > Padding.RIGHT or (limit is not None and tokens.width > limit):
        return EncoderInput(right_padded(tokens, profile.route.signature.pad_id))
    return EncoderInput(tokens.cloned())


def decoder_ids_for(labels: Tensor, model: PreTrainedModel, pad_id: int) -> Tensor:
    """The labels shifted right. Each release of BART before 4.1 has a rule of its own, so this is done here."""
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        shifted: Tensor = model.prepare_decoder_input_ids_from_labels(labels=labels.clone())
        return shifted
    start = labels.new_tensor(start_token(special_token_ids(model))).view(-1, 1).expand(len(labels), 1)
    return torch.cat([start, labels[:, :-1].masked_fill(labels[:, :-1] == IGNORED_LABEL, pad_id)], 1)


def _given_source(named: Inputs, vocabulary: int | None, has_text_source: bool) -> EncoderInput | None:
    mask, encoded = named.pop("attention_mask", None), named.pop("encoder_outputs", None)
    states = encoded if encoded is None or isinstance(encoded, Tensor) else encoded[0]
    states = None if states is None else states.clone()  # the cache will keep them, and the caller may write to them
    signal = {name: named.pop(name).clone() for name in list(named) if name in _SIGNALS or is_media(name, named[name])}
    has_text = "input_ids" in named or "inputs_embeds" in named
    if not has_text and (signal or (states is not None and not has_text_source)):
        batch = next(len(item) for item in (*signal.values(), states) if item is not None)
        return EncoderInput(Tokens.empty(batch), states, signal if mask is None else {**signal, "attention_mask": mask})
    if has_text:
        tokens = Tokens.of(take_fields(named, "", vocabulary))
    elif states is not None:
        tokens = Tokens({}, None, *states.shape[:2])
    elif mask is None:
        return None
    else:
        raise InputError("attention_mask is the source's mask, but no source was given. Use decoder_attention_mask.")
    _, tokens = split_mask(mask, "attention_mask", tokens, Past(Tokens.empty(tokens.batch)), assumed=False)
    return EncoderInput(tokens, states, signal)


def _is_same(given: EncoderInput, kept: EncoderInput) -> bool:
    first, second = given.tokens, kept.tokens
    if first.batch != second.batch or first.counts() != second.counts():
        return False
    if given.states is not None:
        return kept.states is not None and torch.equal(given.states, kept.states)
    if first.fields.keys() != second.fields.keys() or given.signal.keys() != kept.signal.keys():
        return False
    if not all(torch.equal(item, kept.signal[name]) for name, item in given.signal.items()):
        return False
    return all(torch.equal(_real(first, name), _real(second, name)) for name in first.fields)


def _real(tokens: Tokens, name: str) -> Tensor:
    field = tokens.fields[name]
    return field.flatten(0, 1) if tokens.mask is None else field[tokens.mask == 1]
