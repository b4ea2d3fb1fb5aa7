"""Filtering logits for sampling."""

from __future__ import annotations

import math

import transformers
from torch import Tensor


class LogitsWarper(getattr(transformers, "LogitsProcessor", object)):  # type: ignore[misc]
    """A base for rules that reshape the scores. Upstream now takes them in the same list as any other processor."""

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define __call__.")


def top_k_top_p_filtering(
    logits: Tensor, top_k: int = 0, top_p: float = 1.0, filter_value: float = -math.inf, min_tokens_to_keep: int = 1
) -> Tensor:
    """`logits` with `filter_value` outside the `top_k` best and then outside the nucleus of mass `top_p`."""
    shared = {"filter_value": filter_value, "min_tokens_to_keep": min_tokens_to_keep}
    rules = [transformers.TopKLogitsWarper(top_k, **shared)] if top_k > 0 else []
    rules += [transformers.TopPLogitsWarper(top_p, **shared)] if 0 <= top_p <= 1 else []
    for rule in rules:
        logits = rule(None, logits)
    return logits
