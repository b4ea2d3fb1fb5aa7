"""What the installed release's `generate` can do, tried on a proxy model whose logits are scripted."""

from __future__ import annotations

import inspect
from functools import lru_cache
from typing import Any, Callable

import torch
import transformers
from torch import Tensor

from .._execution.generation_proxy import GenerationProxy
from .isolation import isolated
from .trials import ProbeMismatch, attempt

_START = [[0, 0], [0, 0]]


@lru_cache(maxsize=None)
def known_options() -> frozenset[str]:
    names = set(inspect.signature(GenerationProxy.generate).parameters)
    if hasattr(GenerationProxy, "generation_config_class") or "generation_config" in names:
        names.update(vars(transformers.GenerationConfig()))
    return frozenset(names - {"self", "inputs", "input_ids", "kwargs", "model_kwargs", "model_specific_kwargs"})


def _scripted(drafts: bool = False) -> GenerationProxy:
    """Token 1 is the likeliest, then 2, then 3."""

    def logits(ids: Tensor, count: int) -> Tensor:
        return torch.tensor([0.0, 3.0, 2.0, 1.0]).repeat(len(ids), count or ids.shape[1], 1)

    return GenerationProxy.of(logits, 4, torch.device("cpu"), drafts)


def _gives(
    expected: list[list[int]], options: Callable[[], dict[str, Any]], count: int = 4, drafts: bool = False
) -> bool:
    def trial() -> float:
        start = torch.tensor(_START[: len(expected)])
        tokens = _scripted(drafts).generate(start, max_length=2 + count, pad_token_id=0, **options())[:, 2:].tolist()
        if tokens != expected:
            raise ProbeMismatch(f"gave {tokens}")
        return 0.0

    return isolated(lambda: attempt(trial))[0]


@lru_cache(maxsize=None)
def takes_several_end_tokens() -> bool:
    return _gives([[1], [1]], lambda: {"eos_token_id": [3, 1]})


@lru_cache(maxsize=None)
def stops_single_rows() -> bool:
    """Whether a stopping criterion answers for each row, or for the whole batch as before 4.39."""

    def first_row(ids: Tensor, scores: object, **kwargs: object) -> Tensor:
        return torch.tensor([True, False])

    def options() -> dict[str, Any]:
        return {"eos_token_id": 3, "stopping_criteria": transformers.StoppingCriteriaList([first_row])}

    return _gives([[1, 0, 0, 0], [1, 1, 1, 1]], options)


@lru_cache(maxsize=None)
def assisted_decoding_applies_processors() -> bool:
    """Early assisted decoding leaves the token after an accepted draft unprocessed."""

    def options() -> dict[str, Any]:
        return {"assistant_model": _scripted(drafts=True), "bad_words_ids": [[1]], "eos_token_id": 3}

    return _gives([[2] * 24], options, 24, drafts=True)


@lru_cache(maxsize=None)
def beams_keep_rows_apart(padded: bool) -> bool:
    """Whether each row of a batch gets the beams that it gets alone.

    Before 4.36 padding counts towards a beam's length. From 4.50 to 4.53 a row goes on until its whole batch is done.
    """

    def trial() -> float:
        # From token 0, the end token 4 soon looks best, but a long run of 3 would beat it. From 3, nothing ends.
        odds = [[0, 0.3, 0.25, 0, 0.45], [0, 0, 0, 0.4, 0.6], [0.1, 0, 0, 0, 0.9], [0.01, 0, 0, 0.99, 0], [0.2] * 5]
        table = (torch.tensor(odds) + 1e-6).log()
        proxy = GenerationProxy.of(lambda ids, count: table[ids[:, -1:]], 5, torch.device("cpu"))

        def search(ids: Tensor) -> list[int]:
            options = {"num_beams": 2, "eos_token_id": 4, "pad_token_id": 4, "max_length": ids.shape[1] + 6}
            first_row = proxy.generate(ids, attention_mask=torch.ones_like(ids), **options)[0]
            return [token for token in first_row[ids.shape[1] :].tolist() if token != 4]

        start = torch.tensor([[0]])
        if search(start.repeat(1, 20) if padded else torch.tensor([[0], [3]])) != search(start):
            raise ProbeMismatch("differs")
        return 0.0

    return isolated(lambda: attempt(trial))[0]
