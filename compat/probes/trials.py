"""The trials that a route must pass on a twin. Each runs the code that `forward` runs."""

from __future__ import annotations

from typing import Any, Sequence

import torch
from torch import Tensor

from ..native.calling import Job, call, prepared
from ..native.feeding import Answer, Request, feed
from ..native.outputs import Result
from ..native.past import Past, Source
from ..native.route import Route
from ..native.running import run
from ..native.state import Attention, pick_rows
from ..native.tokens import Padding, Tokens
from .twin import ordinary_ids

TOLERANCE = 5e-5  # half of what compat promises, as a share of the largest output
ROWS, WIDTH, PREFIX = 3, 10, 6

# Rows are split at "|" into calls. The prefix outgrows the twin's window, and one row has no real token in it.
_MASKS = {
    Padding.HOLES: ("111100|110|1", "101111|011|1", "100000|111|1"),
    Padding.LEFT: ("111111|111|1", "001111|110|0", "000000|011|1"),
    Padding.RIGHT: ("111111|111|1", "111111|100|0", "111000|000|0"),
}


class Wrong(Exception):
    """A trial ran, but its outcome is not that of the uncached forward."""


class Bench:
    """A twin, some tokens, and what the twin's plain uncached forward gives for them."""

    def __init__(self, twin: Any, route: Route) -> None:
        self.twin = twin
        ids = ordinary_ids(twin.config, 2 * ROWS, WIDTH)
        self.ids, self.other_ids = ids[:ROWS], ids[ROWS:]
        self._end = getattr(twin.config, "eos_token_id", None)
        self._source = None
        if route.signature.seq2seq:
            self._source = Source(Tokens.of({"input_ids": self._ended(self.other_ids[:, :7])}))
        elif route.per_token is False:
            self.ids = self._ended(self.ids)
        self._plain = prepared(Job(twin, twin.config, route, use_cache=False))
        self.result = self.uncached(self.ids)
        self.expected = self.result.main
        if not torch.isfinite(self.expected).all():
            raise Wrong("its uncached forward is not finite")

    def uncached(self, ids: Tensor, source: Source | None = None, **inputs: Tensor) -> Result:
        """Where the batch is one row, it goes with the first row of the source."""
        source = source or self.start(len(ids)).source
        mask = torch.ones_like(ids)
        return call(self._plain, {"input_ids": ids.contiguous(), "attention_mask": mask, **inputs}, None, source)

    def start(self, batch: int = ROWS) -> Past:
        return Past(Tokens.empty(batch), source=self._source and self._source.map(lambda rows: rows[:batch], batch))

    def job(self, route: Route) -> Job:
        return Job(self.twin, self.twin.config, route, use_cache=route.caches)

    def feed(self, route: Route, past: Past, ids: Tensor) -> Answer:
        return feed(prepared(self.job(route)), past, Request(Tokens.of({"input_ids": ids})))

    def error(self, actual: Tensor, expected: Tensor) -> float:
        if actual.shape != expected.shape:
            raise Wrong(f"gave the shape {list(actual.shape)} for {list(expected.shape)}")
        return float((actual - expected).abs().max() / self.expected.abs().max())

    def check(self, actual: Tensor, expected: Tensor) -> float:
        error = self.error(actual, expected)
        if not error <= TOLERANCE:  # NaN fails too
            raise Wrong(f"was off by {error:.2g} of the largest output")
        return error

    def continues(self, route: Route, sizes: Sequence[int], past: Past | None = None) -> float:
        """Feed the tokens in pieces of these sizes."""
        past, worst = past or self.start(), 0.0
        for size in sizes:
            start = past.tokens.width
            answer = self.feed(route, past, self.ids[:, start : start + size])
            if answer.past.state is None:
                raise Wrong("returned no cache")
            worst = max(worst, self.check(answer.result.main, self.expected[:, start : start + size]))
            past = answer.past
        return worst

    def continues_after_pad_id(self, route: Route) -> float:
        """RoBERTa, and BART to 2.11, give the pad id no position of its own, except when it is in the cache."""
        ids = self.ids.index_fill(1, torch.tensor([1]), route.signature.pad_id)
        past = self.feed(route, self.start(), ids[:, :PREFIX]).past
        return self.check(self.feed(route, past, ids[:, PREFIX:]).result.main, self.uncached(ids).main[:, PREFIX:])

    def continues_from_views(self, route: Route) -> float:
        """Continue from a cache that was cut and repeated, so that none of its tensors is contiguous."""
        past = self.feed(route, self.start(1), self.ids[:1, :PREFIX]).past
        assert isinstance(past.state, Attention)
        forks = past.keep(PREFIX - 2).rows(lambda tensor: tensor.expand(2, *tensor.shape[1:]), 2)
        answer = self.feed(route, forks, self.ids[:1, PREFIX - 2 : PREFIX].repeat(2, 1))
        return self.check(answer.result.main[1], self.expected[0, PREFIX - 2 : PREFIX])

    def is_unmoved_by_attentions(self, route: Route) -> float:
        job, past, errors = self.job(route)._replace(attentions=True), self.start(), []
        for start, stop in ((0, PREFIX), (PREFIX, WIDTH)) if route.caches else ((0, WIDTH),):
            result, past = run(job, past, Request(Tokens.of({"input_ids": self.ids[:, start:stop]})))
            errors.append(self.check(result.main, self.expected[:, start:stop] if route.caches else self.expected))
        return max(errors)

    def honours(self, route: Route) -> float:
        """Pad the tokens in each way up to `route.padding`; each row must get what it gets alone."""
        hardest = max(route.padding, Padding.RIGHT)
        return max(self._honours(route, patterns) for padding, patterns in _MASKS.items() if padding <= hardest)

    def _honours(self, route: Route, patterns: Sequence[str]) -> float:
        mask = torch.tensor([[int(flag) for flag in row if flag != "|"] for row in patterns])
        rows = [self.ids[row : row + 1, :count] for row, count in enumerate(mask.sum(1).tolist())]
        rows = rows if route.per_token else [self._ended(row) for row in rows]
        ids = self.other_ids.masked_scatter(mask == 1, torch.cat(rows, 1))
        sizes = [len(piece) for piece in patterns[0].split("|")] if route.caches else [WIDTH]
        past, outputs = self.start(), []
        for piece, piece_mask in zip(torch.split(ids, sizes, 1), torch.split(mask, sizes, 1)):
            answer = run(self.job(route), past, Request(Tokens.of({"input_ids": piece}, piece_mask)))
            past = answer.past
            outputs.append(answer.result.main)
        errors = []
        for number, (actual, row) in enumerate(zip(torch.cat(outputs, 1), rows)):
            source = self._source and self._source.map(pick_rows(torch.tensor([number])), 1)
            alone = self.expected[number, : row.shape[1]] if route.causal else self.uncached(row, source).main[0]
            errors.append(self.check(actual[mask[number] == 1] if route.per_token else actual, alone))
        return max(errors)

    def _ended(self, ids: Tensor) -> Tensor:
        """With the end token last, which the classifiers of BART and T5 look for."""
        ended = ids.clone()
        if isinstance(self._end, int):
            ended[:, -1] = self._end
        return ended
