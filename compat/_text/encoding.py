"""Text to ids and back."""

from __future__ import annotations

import inspect
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Mapping, Sequence

import torch

from .._inputs import Inputs, InputsLike, as_inputs
from .._kv.tokens import if_padded
from .._model.signatures import overrides, read_signature
from ..errors import InputError, suggestion
from .old_tokenizers import encode_one_by_one, with_fixes

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_NO_LIMIT = 10**9  # upstream marks a tokenizer without a limit by a far larger number
_FILLERS: dict[str, Any] = {"special_tokens_mask": 1, "offset_mapping": (0, 0)}


def encode(
    tokenizer: PreTrainedTokenizerBase,
    text: str | Sequence[str],
    *,
    text_pair: str | Sequence[str] | None = None,
    padding: bool | str | None = None,
    padding_side: str = "right",
    pad_to_multiple_of: int | None = None,
    max_length: int | None = None,
    truncation: bool | str | None = None,
    **options: Any,
) -> Inputs:
    """Turn text into ids. A batch is padded even if the tokenizer has no pad token.

    Args:
        tokenizer: A transformers tokenizer.
        text: A string, or a list of strings.
        text_pair: The second text of each pair.
        padding: True or "longest", False, or "max_length". By default a batch is padded to its longest row.
        padding_side: "right" or "left", whatever the tokenizer prefers.
        pad_to_multiple_of: Round the width up to a multiple of this.
        max_length: The width for `truncation` and for `padding="max_length"`. By default the tokenizer's limit.
        truncation: Whether to cut the text, or upstream's name of a strategy.
        **options: The tokenizer's other keywords.

    Returns:
        A dict of 2-D `input_ids` and `attention_mask`, with `token_type_ids` where they tell a pair apart.

    Raises:
        InputError: An argument is wrong, or the tokenizer does not name a keyword.
    """
    if options.pop("return_tensors", "pt") != "pt":
        raise InputError("compat.encode returns torch tensors, so return_tensors can only be 'pt'.")
    _check_options(options, type(tokenizer), "__call__" if callable(tokenizer) else "encode_plus")
    in_words = bool(options.get("is_split_into_words"))
    texts = _as_batch(text, "text", in_words)
    pairs = None if text_pair is None else _as_batch(text_pair, "text_pair", in_words)
    if pairs is not None and len(pairs) != len(texts):
        raise InputError(f"There are {len(texts)} texts, but text_pair has {len(pairs)}.")
    if truncation is None:  # upstream's rule: a max_length that is not there for padding cuts the text
        truncation = max_length is not None and not padding
    options["truncation"] = truncation != "do_not_truncate" and truncation
    if options["truncation"] and max_length is not None:
        options["max_length"] = max_length

    for name in options.keys() & {"text_target", "text_pair_target"}:
        options[name] = None if options[name] is None else _as_batch(options[name], name, in_words)
        if options[name] is not None and len(options[name]) != len(texts):
            raise InputError(f"There are {len(texts)} texts, but {name} has {len(options[name])}.")

    own = with_fixes(tokenizer)
    rows = dict(own(texts, pairs, **options) if callable(own) else encode_one_by_one(own, texts, pairs, **options))
    # GPT-2's tokenizer gives token types to 2.11, and the model would add an embedding for them.
    tells_pairs_apart = "byte_encoder" not in vars(tokenizer) and any(map(any, rows.get("token_type_ids", ())))
    if not (tells_pairs_apart or options.get("return_token_type_ids")):
        rows.pop("token_type_ids", None)
    return padded(tokenizer, rows, padding, padding_side, max_length, pad_to_multiple_of)


def padded(
    tokenizer: PreTrainedTokenizerBase,
    rows: Mapping[str, Any],
    padding: bool | str | None,
    side: str,
    max_length: int | None = None,
    multiple: int | None = None,
) -> Inputs:
    """Upstream pads only with a pad token, and takes the side from the tokenizer before 4.45."""
    if side not in ("left", "right"):
        raise InputError(f"padding_side must be 'left' or 'right', not {side!r}.")
    if padding not in (None, True, False, "longest", "max_length", "do_not_pad"):
        raise InputError(f"padding must be True, False, 'longest' or 'max_length', not {padding!r}.")
    if padding == "max_length" and max_length is None:
        max_length = getattr(tokenizer, "model_max_length", None) or tokenizer.max_len
        if max_length > _NO_LIMIT:
            raise InputError("padding='max_length' needs max_length, because this tokenizer has no limit of its own.")
    result = Inputs()
    for name, values in {**rows, "attention_mask": [[1] * len(ids) for ids in rows["input_ids"]]}.items():
        if isinstance(values[0], list):  # each entry has its own width, since labels are not as long as their source
            shortest, width = min(map(len, values)), max(map(len, values))
            if padding in (False, "do_not_pad") and shortest != width:
                raise InputError("The texts differ in length, so they cannot form a tensor without padding.")
            width = max(width, max_length or 0) if padding == "max_length" else width
            width += -width % (multiple or 1)
            filler = (
                _pad_id(tokenizer) if name in ("input_ids", "labels") and shortest < width else _FILLERS.get(name, 0)
            )
            gaps = [[filler] * (width - len(row)) for row in values]
            values = [gap + row if side == "left" else row + gap for row, gap in zip(values, gaps)]
        result[name] = torch.tensor(values, dtype=torch.long)
    return result


def decode(tokenizer: PreTrainedTokenizerBase, ids: InputsLike | int, **options: object) -> str | list[str]:
    """Turn ids into text.

    Args:
        tokenizer: A transformers tokenizer.
        ids: One id, a sequence, a batch, or a mapping whose mask marks the padding to leave out.
        **options: Keywords of the tokenizer's `decode`. `clean_up_tokenization_spaces` defaults to False.

    Returns:
        A string, or for a batch a list of strings.

    Raises:
        InputError: An id is negative, or the tokenizer does not name a keyword.
    """
    _check_options(options, type(tokenizer), "decode")
    # The default flipped in 4.45; leaving the text alone is the choice that round-trips.
    options.setdefault("clean_up_tokenization_spaces", False)
    is_flat = _depth(ids["input_ids"] if isinstance(ids, Mapping) else ids) < 2
    rows_of_ids: Any = [ids] if _depth(ids) == 0 and not isinstance(ids, Mapping) else ids
    named = as_inputs(rows_of_ids)
    batch, whole_mask = named["input_ids"].cpu(), named["attention_mask"]
    # A wider mask starts with the columns of a cache.
    mask = if_padded(whole_mask[:, whole_mask.shape[1] - batch.shape[1] :])
    real = batch if mask is None else batch[mask.cpu() == 1]
    if real.numel() and int(real.min()) < 0:
        raise InputError("ids holds a negative number. Remove the -100 of ignored labels before decoding.")
    rows = batch.unbind() if mask is None else real.split(mask.sum(1).tolist())
    # Upstream's own method converts a tensor at once, where 4.35 asks each item of a list for its framework.
    takes_tensors = hasattr(inspect.getmodule(tokenizer.decode), "to_py_obj")
    texts = [tokenizer.decode(row if takes_tensors else row.tolist(), **options) for row in rows]
    return texts[0] if is_flat else texts


def _depth(ids: object) -> int:
    if isinstance(ids, (list, tuple)):
        return 1 + (_depth(ids[0]) if ids else 0)
    return len(getattr(ids, "shape", ()))


def _as_batch(text: object, name: str, in_words: bool) -> list[Any]:
    if isinstance(text, str):
        return [text]
    items = list(text) if isinstance(text, (list, tuple)) else []
    if items and all(isinstance(item, str) for item in items):
        return [items] if in_words else items
    if items and in_words:
        return items
    raise InputError(f"{name} must be a string or a non-empty list of strings, not {text!r:.80}.")


def _pad_id(tokenizer: PreTrainedTokenizerBase) -> int:
    # The mask hides it, so any valid id will do. Asking for an unset token's id logs an error to 4.33.
    known = tokenizer.special_tokens_map
    token = known.get("pad_token") or known.get("eos_token")
    return 0 if token is None else int(tokenizer.convert_tokens_to_ids(str(token)))


def _check_options(options: Mapping[str, Any], owner: type, method: str) -> None:
    """Tokenizers silently ignore a keyword that they do not know."""
    known = _parameters(owner, method)
    for name in options:
        if name not in known:
            raise InputError(f"{owner.__name__} takes no keyword {name!r} on this release. {suggestion(name, known)}")


@lru_cache(maxsize=None)
def _parameters(owner: type, method: str) -> frozenset[str]:
    return read_signature(*overrides(owner, method)).keywords - {"pad_to_max_length", "truncation_strategy"}
