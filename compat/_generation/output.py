"""What `generate` returns."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._cache.kvcache import KVCache
from .._cache.metadata import CacheMetadata
from .._kv.media import Media
from .._kv.past import Past
from .._kv.tokens import Tokens
from ..errors import UnsupportedError
from .plan import Plan
from .search import SearchResult


class GenerateOutput:
    """What `generate` returns. Rows that ended early are filled with the pad token.

    Attributes:
        new_tokens: The generated tokens, without the prompt.
        attention_mask: The mask of `sequences`.
        cache: A cache of all of `sequences`.
        native: What the release's `generate` returned. Its rows are padded on the left.
    """

    __slots__ = ("_sequences", "attention_mask", "cache", "native", "new_tokens")

    new_tokens: Tensor
    attention_mask: Tensor
    cache: KVCache
    native: Any
    _sequences: Tensor | None

    @property
    def sequences(self) -> Tensor:
        """The prompt, padded as it was given, and then the new tokens. A prompt of embeddings is left out.

        Raises:
            UnsupportedError: The prompt began in a cache that does not know its tokens.
        """
        if self._sequences is None:
            raise UnsupportedError("The cache did not know its tokens, so the sequence is not whole. Use new_tokens.")
        return self._sequences

    def __repr__(self) -> str:
        return f"GenerateOutput(new_tokens={list(self.new_tokens.shape)}, cache={self.cache})"


def make_output(plan: Plan, found: SearchResult) -> GenerateOutput:
    prompt, copies = plan.prompt, plan.copies
    before = prompt.tokens.map(lambda rows: rows.repeat_interleave(copies, 0), len(found.mask), prompt.tokens.width)
    output = GenerateOutput()
    output.new_tokens, output.native = found.new_tokens, found.native
    output._sequences, output.attention_mask = None if plan.has_hidden_prefix else found.new_tokens, found.mask
    if prompt.ids is not None:
        output._sequences = torch.cat([prompt.ids.repeat_interleave(copies, 0), found.new_tokens], 1)
    if prompt.ids is not None or plan.has_hidden_prefix:
        output.attention_mask = torch.cat([before.full_mask(plan.device), found.mask], 1)
    if found.cache is not None:
        output.cache = found.cache
    else:
        tokens = before.join(Tokens.of({"input_ids": found.new_tokens}, found.mask))
        past, ids = Past(tokens), tokens.fields.get("input_ids")
        if prompt.all_media:
            past = past._replace(
                media=Media.of(prompt.all_media, ids, plan.profile.placeholders, 0, prompt.tokens.width)
            )
        is_unknown = prompt.others or (prompt.all_media and copies > 1)
        output.cache = KVCache(past.without_tokens() if is_unknown else past, CacheMetadata.of(plan.inspection, None))
    return output
