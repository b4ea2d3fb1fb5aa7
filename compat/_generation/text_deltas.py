"""Text from tokens that arrive one by one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._text.encoding import decode

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


class TextDeltas:
    """The deltas of one row. They join to the text of all its tokens, and none holds part of a character."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, options: dict[str, Any]) -> None:
        self._tokenizer, self._options = tokenizer, options
        # A token's text depends on the one before it, so those of the last delta stay, as context.
        self._tokens: list[int] = []
        self._context = 0
        self._context_text = self._decode([])

    def add(self, tokens: list[int], is_last: bool = False) -> str:
        self._tokens += tokens
        text = self._decode(self._tokens)
        if len(text) <= len(self._context_text) or (text.endswith(_INCOMPLETE) and not is_last):
            return ""
        delta = text[len(self._context_text) :]
        self._tokens = self._tokens[self._context :]
        self._context, self._context_text = len(self._tokens), self._decode(self._tokens)
        return delta

    def _decode(self, tokens: list[int]) -> str:
        return str(decode(self._tokenizer, tokens, **self._options))
