"""Python tokenizers of early releases, made to give the ids that later releases give."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def with_fixes(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """The tokenizer itself, or a shallow copy with its faults overridden."""
    overrides: dict[str, Any] = {}
    # To 4.9, byte-level tokenizers lose white space at the ends of a text or around a special token.
    # To 2.11, RoBERTa's and BART's also put a space before the text.
    if "byte_encoder" in vars(tokenizer) and hasattr(tokenizer, "pat") and not tokenizer.tokenize(" "):
        overrides["tokenize"] = lambda text, **options: _tokenize_exactly(tokenizer, text)
    # To 3.0, T5's does not end a text with the token that the model was trained to expect.
    if type(tokenizer).__name__ == "T5Tokenizer" and "sp_model" in vars(tokenizer) and not tokenizer.encode([0])[1:]:
        end = [tokenizer.eos_token_id]
        overrides["build_inputs_with_special_tokens"] = lambda first, second=None: (
            first + end + ([] if second is None else second + end)
        )
    if not overrides:
        return tokenizer
    copy = object.__new__(type(tokenizer))
    vars(copy).update(vars(tokenizer), **overrides)
    return copy


def _tokenize_exactly(tokenizer: PreTrainedTokenizerBase, text: str) -> list[str]:
    if tokenizer.init_kwargs.get("add_prefix_space") and text and not text[0].isspace():
        text = " " + text
    whole_tokens = sorted({*tokenizer.all_special_tokens, *tokenizer.added_tokens_encoder}, key=len, reverse=True)
    pieces = re.split(f"({'|'.join(map(re.escape, whole_tokens))})", text)
    mask_token = tokenizer.special_tokens_map.get("mask_token")
    tokens: list[str] = []
    for piece, whole_token in zip(pieces[::2], [*pieces[1::2], None]):
        # The mask token stands for a word, so it takes the space before it.
        tokens += tokenizer._tokenize(piece.rstrip() if whole_token and whole_token == mask_token else piece)
        tokens += [whole_token] if whole_token else []
    return tokens


def encode_one_by_one(
    tokenizer: PreTrainedTokenizerBase, texts: list[Any], pairs: list[Any] | None, **options: object
) -> dict[str, Any]:
    """A tokenizer cannot be called before 3.0."""
    truncation = options.pop("truncation")
    if truncation:
        options["truncation_strategy"] = "longest_first" if truncation is True else truncation
        options.setdefault("max_length", tokenizer.max_len)
    rows = [tokenizer.encode_plus(text, pair, **options) for text, pair in zip(texts, pairs or [None] * len(texts))]
    return {name: [row[name] for row in rows] for name in rows[0]}
