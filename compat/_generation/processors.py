"""Options that compat applies to the scores itself.

Upstream's own processors count padding as tokens, so a padded row would not get what it gets alone. Early releases
also lack forced tokens, and know one end token only.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_NEVER = float("-inf")


class PaddingAwareProcessor:
    """A logits processor. `real` marks the real tokens among the ids of the prompt, which is padded on the left."""

    def __init__(self, real: Tensor, lengths: Tensor, max_new: int, ends: list[int], options: dict[str, Any]) -> None:
        self._real, self._lengths, self._max_new, self._ends, self._options = real, lengths, max_new, ends, options

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        options, copies = self._options, len(input_ids) // len(self._real)
        made = input_ids.shape[1] - self._real.shape[1]
        real = torch.cat([self._real, self._real.new_ones(len(self._real), made)], 1).repeat_interleave(copies, 0)
        lengths = (self._lengths.repeat_interleave(copies, 0) + made)[:, None]
        if "repetition_penalty" in options:
            penalty = options["repetition_penalty"]
            penalized = torch.where(scores < 0, scores * penalty, scores / penalty)
            scores = torch.where(_marked(scores, input_ids, real), penalized, scores)
        size = options.get("no_repeat_ngram_size", 0)
        if 0 < size <= input_ids.shape[1]:
            grams = input_ids.unfold(1, size, 1)
            repeats = real[:, : grams.shape[1]] == 1
            if size > 1:
                repeats = repeats & (grams[:, :, :-1] == input_ids[:, None, 1 - size :]).all(2)
            scores = scores.masked_fill(_marked(scores, grams[:, :, -1], repeats), _NEVER)
        for *before, last in options.get("bad_words_ids", ()):
            if len(before) <= input_ids.shape[1] and (before or last not in self._ends):
                follows = (input_ids[:, input_ids.shape[1] - len(before) :] == input_ids.new_tensor(before)).long().sum(
                    1
                ) == len(before)
                scores = scores.masked_fill(follows[:, None] & _among(scores, last), _NEVER)
        if "min_length" in options and self._ends:
            too_short = lengths < options["min_length"].repeat_interleave(copies, 0)[:, None]
            scores = scores.masked_fill(too_short & _among(scores, self._ends), _NEVER)
        # The token after an encoder-decoder's start token picks the target language of a multilingual model.
        if "forced_bos_token_id" in options:
            scores = torch.where(lengths == 1, forcing(scores, options["forced_bos_token_id"]), scores)
        if "forced_eos_token_id" in options and made == self._max_new - 1:
            scores = forcing(scores, options["forced_eos_token_id"])
        return scores


def forcing(scores: Tensor, tokens: int | list[int]) -> Tensor:
    return torch.full_like(scores, _NEVER).masked_fill(_among(scores, tokens), 0)


def _among(scores: Tensor, tokens: int | list[int]) -> Tensor:
    vocabulary = torch.arange(scores.shape[-1], device=scores.device)
    return (vocabulary[:, None] == torch.tensor(tokens, device=scores.device).view(1, -1)).any(1)


def _marked(scores: Tensor, tokens: Tensor, chosen: Tensor) -> Tensor:
    """For each row and each token of the vocabulary, whether it is among the row's chosen `tokens`."""
    counts = torch.zeros(scores.shape, dtype=torch.long, device=scores.device)
    return counts.scatter_add(1, tokens, chosen.long()) > 0
