"""The trials that a route must pass on a twin. Each runs the code that `forward` runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Callable, Sequence

import torch
from torch import Tensor

from .._execution.executor import run_step
from .._execution.model_call import call, prepared
from .._execution.outputs import CallOutput
from .._execution.route import Route
from .._execution.step import Job, StepRequest, StepResult
from .._execution.stepping import feed
from .._kv.past import EncoderInput, Past
from .._kv.shared_prefix import SharedPrefixLayers
from .._kv.state import AttentionState, pick_rows
from .._kv.tokens import Tokens
from .._model import configs
from .._model.wrappers import unwrap, weight_info
from .sandbox import new_generator
from .twin import ordinary_ids

if TYPE_CHECKING:
    from transformers import PreTrainedModel

TOLERANCE = 5e-5  # half of what compat promises, as a share of the largest output
ROWS, WIDTH, PREFIX = 3, 10, 6

# Rows are split at "|" into calls. The prefix outgrows the twin's window, and one row has no real token in it.
_MASKS = (
    ("111100|110|1", "101111|011|1", "100000|111|1"),  # holes
    ("111111|111|1", "001111|111|1", "000001|111|1"),  # on the left, so that the model's own kind of cache is used
    ("111111|111|1", "001111|110|0", "000000|011|1"),  # on the left, and rows that end early
    ("111111|111|1", "111111|100|0", "111000|000|0"),  # on the right
    ("111111|111|1", "001111|011|1", "011100|111|1"),  # keys that were made after padding, then moved
)


class ProbeMismatch(Exception):
    """A trial ran, but its outcome is not that of the uncached forward."""


def relative_error(actual: Tensor, expected: Tensor, scale: Tensor) -> float:
    """As a share of the largest entry of `scale`. Chameleon bans tokens with the lowest float, which does not count."""

    def without_banned(tensor: Tensor) -> Tensor:
        return tensor.float().masked_fill(tensor <= torch.finfo(tensor.dtype).min, 0)

    return float((without_banned(actual) - without_banned(expected)).abs().max() / without_banned(scale).abs().max())


def describe_failure(error: Exception) -> str:
    if isinstance(error, ProbeMismatch):
        return str(error)
    return f"raised {type(error).__name__}: {' '.join(str(error).split())[:100]}"


def attempt(trial: Callable[..., float], *arguments: object) -> tuple[bool, str]:
    """Whether the trial passed, and its outcome in words."""
    try:
        return True, f"matched the uncached forward to {trial(*arguments):.0e}"
    except Exception as error:  # noqa: BLE001 - whatever upstream raises, the route does not work
        return False, describe_failure(error)


class ProbeHarness:
    """A twin, some tokens, and what the twin's plain uncached forward gives for them."""

    def __init__(self, twin: PreTrainedModel, route: Route, tolerance: float = TOLERANCE) -> None:
        self.twin, self.tolerance, inner = twin, tolerance, unwrap(twin)
        weights = weight_info(inner)
        ids = ordinary_ids(inner.config, 2 * ROWS, WIDTH).to(weights.device)
        self.ids, self.other_ids = ids[:ROWS], ids[ROWS:]
        self._end = getattr(twin.config, "eos_token_id", None)
        self._source = None
        if route.signature.seq2seq and getattr(inner, "main_input_name", "input_ids") != "input_ids":
            # Speech and images have no one shape, so the decoder is tried on what an encoder might have given.
            encoder = getattr(inner.config, "encoder", None) or inner.config
            size = configs.own_setting(encoder, configs.HIDDEN) or 0
            states = torch.randn(ROWS, 7, size, generator=new_generator()).to(weights.device, weights.dtype)
            self._source = EncoderInput(Tokens.empty(ROWS), states)
        elif route.signature.seq2seq:
            self._source = EncoderInput(Tokens.of({"input_ids": self._ended(self.other_ids[:, :7])}))
        elif route.per_token is False:
            self.ids = self._ended(self.ids)
        self._plain = prepared(Job(twin, inner, route, use_cache=False))
        self.output = self.uncached(self.ids)
        self.expected = self.output.main
        if not torch.isfinite(self.expected.float()).all():
            raise ProbeMismatch("its uncached forward is not finite")

    def uncached(self, ids: Tensor, source: EncoderInput | None = None, **inputs: Tensor) -> CallOutput:
        """Where the batch is one row, it goes with the first row of the source."""
        source = source or self.start(len(ids)).source
        mask = torch.ones_like(ids)
        return call(self._plain, {"input_ids": ids.contiguous(), "attention_mask": mask, **inputs}, None, source)

    def start(self, batch: int = ROWS) -> Past:
        return Past(Tokens.empty(batch), source=self._source and self._source.map(lambda rows: rows[:batch], batch))

    def job(self, route: Route) -> Job:
        return Job(self.twin, unwrap(self.twin), route, use_cache=route.caches)

    def feed(self, route: Route, past: Past, ids: Tensor) -> StepResult:
        return feed(prepared(self.job(route)), past, StepRequest(Tokens.of({"input_ids": ids})))

    def error(self, actual: Tensor, expected: Tensor) -> float:
        if actual.shape != expected.shape:
            raise ProbeMismatch(f"gave the shape {list(actual.shape)} for {list(expected.shape)}")
        return relative_error(actual, expected, self.expected)

    def check(self, actual: Tensor, expected: Tensor) -> float:
        error = self.error(actual, expected)
        if not error <= self.tolerance:  # NaN fails too
            raise ProbeMismatch(f"was off by {error:.2g} of the largest output")
        return error

    def continues(self, route: Route, sizes: Sequence[int], interrupted: bool = False) -> float:
        """Feed the tokens in pieces of these sizes. An interruption shows state that is kept on the model."""
        past, worst = self.start(), 0.0
        for size in sizes:
            start = past.tokens.width
            if interrupted and start == sizes[0]:
                self.feed(route, self.start(), self.other_ids[:, :PREFIX])
            step = self.feed(route, past, self.ids[:, start : start + size])
            if step.past.state is None:
                raise ProbeMismatch("returned no cache")
            worst = max(worst, self.check(step.output.main, self.expected[:, start : start + size]))
            past = step.past
        return worst

    def continues_after_pad_id(self, route: Route) -> float:
        """RoBERTa, and BART to 2.11, give the pad id no position of its own, except when it is in the cache."""
        ids = self.ids.index_fill(1, self.ids.new_tensor([1]), route.signature.pad_id)
        past = self.feed(route, self.start(), ids[:, :PREFIX]).past
        return self.check(self.feed(route, past, ids[:, PREFIX:]).output.main, self.uncached(ids).main[:, PREFIX:])

    def continues_from_views(self, route: Route) -> float:
        """Continue from caches that were cut, selected and repeated, as far as they keep their state through that."""
        errors = [0.0]
        for length, cut in ((PREFIX, 0), (PREFIX, 2), (3, 1)) if route.layout is None else ((PREFIX, 2),):
            kept = length - cut
            past = self.feed(route, self.start(), self.ids[:, :length]).past.keep(kept)
            past = past.rows(pick_rows(torch.tensor([1])), 1).rows(lambda row: row.expand(2, *row.shape[1:]), 2)
            if past.state is not None:
                step = self.feed(route, past, self.ids[[1, 1], kept : kept + 2])
                errors.append(self.check(step.output.main[1], self.expected[1, kept : kept + 2]))
                if isinstance(getattr(step.past.state, "layers", None), SharedPrefixLayers):
                    step = self.feed(route, step.past, self.ids[[1, 1], kept + 2 : kept + 3])
                    errors.append(self.check(step.output.main[1], self.expected[1, kept + 2 : kept + 3]))
        return max(errors)

    def continues_pruned(self, route: Route) -> float:
        """Columns that were removed must act as columns that are masked, with the later positions unmoved."""
        past = self.feed(route, self.start(), self.ids[:, :PREFIX]).past
        assert isinstance(past.state, AttentionState)
        columns = self.ids.new_tensor([0, 3, 5])
        layers = past.state.take(torch.arange(ROWS), columns.expand(ROWS, -1)).layers
        actual = self.feed(route, past._replace(state=AttentionState(layers, PREFIX - 3, PREFIX)), self.ids[:, PREFIX:])
        mask = torch.zeros_like(self.ids[:, :PREFIX]).index_fill(1, columns, 1)
        positions = torch.arange(PREFIX, WIDTH, device=mask.device).repeat(ROWS, 1)
        new = Tokens.of({"input_ids": self.ids[:, PREFIX:], "position_ids": positions})
        masked = past._replace(tokens=Tokens({}, mask, ROWS, PREFIX))
        error = self.check(actual.output.main, feed(prepared(self.job(route)), masked, StepRequest(new)).output.main)
        # A model that ignores the positions and counts the mask would pass so far, with the wrong ones.
        shifted = new._replace(fields={**new.fields, "position_ids": positions + 2})
        moved = feed(prepared(self.job(route)), masked, StepRequest(shifted)).output.main
        if self.error(moved, actual.output.main) <= self.tolerance:
            raise ProbeMismatch("ignored the positions")
        return error

    def matches_with_attentions(self, route: Route) -> float:
        job, past, errors = self.job(route)._replace(attentions=True), self.start(), []
        for start, stop in ((0, PREFIX), (PREFIX, WIDTH)) if route.caches else ((0, WIDTH),):
            result, past, *_ = run_step(job, past, StepRequest(Tokens.of({"input_ids": self.ids[:, start:stop]})))
            errors.append(self.check(result.main, self.expected[:, start:stop] if route.caches else self.expected))
        return max(errors)

    def honours(self, route: Route) -> float:
        """Each row must get what it gets alone, both with the padding that the model is given and with the rest."""
        return max(self._honours(route, patterns) for patterns in _MASKS)

    def _honours(self, route: Route, patterns: Sequence[str]) -> float:
        mask = torch.tensor([[int(flag) for flag in row if flag != "|"] for row in patterns]).to(self.ids.device)
        rows = [self.ids[row : row + 1, :count] for row, count in enumerate(mask.sum(1).tolist())]
        rows = rows if route.per_token else [self._ended(row) for row in rows]
        ids = self.other_ids.masked_scatter(mask == 1, torch.cat(rows, 1))
        sizes = [len(piece) for piece in patterns[0].split("|")] if route.caches else [WIDTH]
        past, outputs = self.start(), []
        for piece, piece_mask in zip(torch.split(ids, sizes, 1), torch.split(mask, sizes, 1)):
            step = run_step(self.job(route), past, StepRequest(Tokens.of({"input_ids": piece}, piece_mask)))
            past = step.past
            outputs.append(step.output.main)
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
