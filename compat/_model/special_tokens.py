"""The ids with which a model's sequences start, end and are padded."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

from ..errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedModel

TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id")


def special_token_ids(model: PreTrainedModel) -> dict[str, int | list[int]]:
    """Those that are set: on the generation config from 4.26, and on the model's config before."""
    own = getattr(model, "generation_config", None)
    entries = vars(model.config if own is None else own)
    ids = {name: entries[name] for name in TOKEN_IDS if entries.get(name) is not None and entries[name] != []}
    if getattr(model.config, "decoder_start_token_id", None) is not None:
        ids.setdefault("decoder_start_token_id", model.config.decoder_start_token_id)
    return ids


def end_tokens(options: Mapping[str, Any]) -> list[int]:
    ends = options.get("eos_token_id", [])
    return list(ends) if isinstance(ends, (list, tuple)) else [ends]


def start_token(options: Mapping[str, Any]) -> int | list[int]:
    """The first token of an encoder-decoder's output: one for all rows, or one for each."""
    # Some multilingual BART checkpoints define only the last of these.
    candidates = [options.get("decoder_start_token_id"), options.get("bos_token_id"), *end_tokens(options)]
    known: list[int | list[int]] = [token for token in candidates if token is not None]
    if not known:
        raise InputError("The model names no token for its decoder to start with. Pass decoder_start_token_id.")
    return known[0]
