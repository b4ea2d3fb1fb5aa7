"""The newest release's rules for beam search, on the releases before 4.50.

A finished beam's score is divided by a power of its number of new tokens, its end token included. A row is done when
its best running beam, scored in the same way, is no better than all of its finished ones. Before 4.36 the prompt and
its padding were counted too, and to 4.49 a row's best candidate stood in for its best running beam.
"""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import torch
from torch import Tensor, nn

Processor = Callable[[Tensor, Tensor], Tensor]
_WITH_A_SCORER = ("beam_search", "_beam_search", "beam_sample", "_beam_sample")  # 3.5 to 4.49
_WITHOUT_A_SCORER = "_generate_beam_search"  # to 3.4


class BeamRules(NamedTuple):
    beams: int
    max_new: int
    length_penalty: float
    early_stopping: bool | str

    def score(self, log_probability: float, length: int) -> float:
        return float(log_probability / length**self.length_penalty)

    def is_done(self, finished: Sequence[float], best_running: float, length: int) -> bool:
        if len(finished) < self.beams or length == self.max_new:  # at the end, the running beams compete too
            return False
        may_grow = self.early_stopping == "never" and self.length_penalty > 0
        worst = sorted(finished)[-self.beams]
        return self.early_stopping is True or self.score(best_running, self.max_new if may_grow else length) <= worst


def has_scorer(model_class: type) -> bool:
    searches = [getattr(model_class, name) for name in _WITH_A_SCORER if hasattr(model_class, name)]
    return any("beam_scorer" in inspect.signature(search).parameters for search in searches)


def has_whole_search(model_class: type) -> bool:
    return hasattr(model_class, _WITHOUT_A_SCORER)


def set_beam_rules(
    model: nn.Module, rules: BeamRules, options: Mapping[str, Any], processors: Sequence[Processor] = ()
) -> None:
    """Change `model`, a proxy or a clone. `processors` get log-probabilities, where `generate` cannot take them."""
    own = vars(model)
    own.update(
        {
            name: partial(_search, getattr(model, name), rules, processors)
            for name in _WITH_A_SCORER
            if hasattr(model, name)
        }
    )
    if has_whole_search(type(model)):
        own[_WITHOUT_A_SCORER] = lambda ids, *_, **__: _own_search(model, ids, rules, options, processors)


def _search(
    search: Callable[..., object], rules: BeamRules, processors: Sequence[Processor], *args: Any, **kwargs: Any
) -> object:
    scorer = args[1] if args[1:] else kwargs.get("beam_scorer")
    if hasattr(scorer, "_beam_hyps"):
        _change_scorer(scorer, rules)
    kwargs.get("logits_processor", []).extend(processors)
    return search(*args, **kwargs)


def _change_scorer(scorer: Any, rules: BeamRules) -> None:
    process, length = scorer.process, 0

    def add(
        own_add: Callable[..., None], tokens: Tensor, log_probability: float, *args: object, **kwargs: object
    ) -> None:
        own_add(tokens, rules.score(log_probability, length), *args, **kwargs)

    def counted_process(*args: object, **kwargs: object) -> object:
        nonlocal length
        length += 1
        chosen = process(*args, **kwargs)
        best = chosen["next_beam_scores"].view(len(scorer._beam_hyps), -1).max(1)[0].tolist()
        for row, finished in enumerate(scorer._beam_hyps):
            if rules.is_done([beam[0] for beam in finished.beams], best[row], length):
                scorer._done[row] = True
        return chosen

    for finished in scorer._beam_hyps:
        vars(finished).update(length_penalty=0, add=partial(add, finished.add), is_done=lambda *_, **__: False)
    scorer.process = counted_process


def _own_search(
    model: nn.Module, ids: Tensor, rules: BeamRules, options: Mapping[str, Any], processors: Sequence[Processor]
) -> Tensor:
    """These releases keep the whole search in one function, with no part that could be changed."""
    beams, end = rules.beams, options.get("eos_token_id", -1)
    rows = len(ids) // beams
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in range(rows)]
    is_open = [True] * rows
    sums = torch.tensor([0.0] + [-1e9] * (beams - 1), device=ids.device).repeat(rows, 1)
    first_of_row = torch.arange(0, len(ids), beams, device=ids.device)[:, None]
    for length in range(1, rules.max_new + 1):
        scores = model(ids)[0][:, -1].float().log_softmax(-1)
        for processor in processors:
            scores = processor(ids, scores)
        size = scores.shape[1]
        totals, picks = (sums.view(-1, 1) + scores).view(rows, -1).topk(2 * beams)
        tokens = picks % size
        grown = torch.cat([ids[first_of_row + (picks - tokens) // size], tokens[..., None]], 2)
        for row, rank in ((tokens[:, :beams] == end) | (length == rules.max_new)).long().nonzero().tolist():
            if is_open[row]:
                finished[row].append((rules.score(float(totals[row, rank]), length), grown[row, rank].tolist()))
        sums, kept = totals.masked_fill(tokens == end, -float("inf")).topk(beams)
        ids = grown[torch.arange(rows)[:, None], kept].flatten(0, 1)
        for row, best in enumerate(sums[:, 0].tolist()):
            is_open[row] = is_open[row] and not rules.is_done([score for score, _ in finished[row]], best, length)
        if not any(is_open):
            break
    count = options.get("num_return_sequences", 1)
    results = [tokens for own in finished for _, tokens in sorted(own, key=lambda beam: -beam[0])[:count]]
    return ids.new_tensor([row + [options["pad_token_id"]] * (ids.shape[1] - len(row)) for row in results])
