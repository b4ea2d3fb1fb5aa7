"""Finding a model class's route: try each way from the fastest to the most cautious, and keep the first right one."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import torch

from .._execution.loss import token_loss
from .._execution.route import ForwardSignature, Loss, Route
from .._kv.past import EncoderInput
from .._kv.tokens import Padding, Tokens
from .._model import configs
from .._model.edits import BuiltModules
from .._model.fixes import ModelFixes
from .._model.shallow_clone import shallow_clone
from .continuation import Continuation, find_continuation
from .faults import find_fixes
from .sandbox import AllocationBudget, sandbox
from .shrink import FALLBACKS, TWIN, length_threshold, shrink
from .trials import PREFIX, ROWS, TOLERANCE, WIDTH, ProbeHarness, ProbeMismatch, attempt, describe_failure
from .twin import build_twin, buildable_classes, ordinary_ids, with_smaller_gains

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel


class Findings(NamedTuple):
    route: Route
    evidence: dict[str, str]
    cache: Continuation
    twin_class: Callable[[], Any]  # a weak reference, since the findings are kept for as long as the class lives
    generate_faults: dict[Any, Any]  # filled in as they are needed
    twin_config: PreTrainedConfig | None = None
    reserved_positions: int | None = None  # rows of the position table that no token gets; None without a table
    reserved_source_positions: int | None = None
    fixes: ModelFixes = ModelFixes()
    modules: BuiltModules | None = None


def find_route(model_class: type, config: PreTrainedConfig) -> Findings:
    reasons = []
    for sizes in (TWIN, *FALLBACKS):
        small = shrink(config, sizes)[0]
        signature = ForwardSignature.of(model_class, small)
        starts = [Route(signature)]
        if signature.seq2seq:  # with a classifier's head, an encoder-decoder makes its decoder's input from the source
            starts.append(Route(signature._replace(seq2seq=False), per_token=False))
        for candidate, start in itertools.product(buildable_classes(model_class), starts):
            try:
                with sandbox(candidate) as budget:
                    return _search(build_twin(candidate, small, budget), start, budget)._replace(twin_config=small)
            except Exception as error:  # noqa: BLE001 - a class that cannot be shrunk fails in any way at all
                reasons.append(describe_failure(error))
    evidence = {"route": f"no twin of {model_class.__name__} could be run: it {reasons[0]}"}
    return Findings(starts[0], evidence, Continuation(starts[0], {}), weakref.ref(model_class), {})


def _search(twin: PreTrainedModel, start: Route, budget: AllocationBudget) -> Findings:
    modules = BuiltModules.of(twin)
    start = start._replace(changes_itself=_changes_itself(twin, start))
    search = RouteSearch(twin, start)
    with budget.unwatched():
        findings = search.run()
        fixes = find_fixes(twin, findings.route)
    if fixes.eager or fixes.narrower_window:
        search = RouteSearch(fixes.applied_to(twin), start)
        findings = search.run()
    if TOLERANCE < search.drift < 20 * TOLERANCE:  # rounding, which a deep twin has amplified
        search = RouteSearch(with_smaller_gains(search.harness.twin), start)
        findings = search.run()
    # The tables come last, because long inputs change dynamic RoPE for good.
    findings = search.with_position_tables(findings)
    return findings._replace(fixes=fixes, modules=modules.unchanged_in(BuiltModules.of(twin)))


def _changes_itself(twin: PreTrainedModel, start: Route) -> bool:
    # RecurrentGemma on 4.x keeps the state of its last sequence on its modules, and starts the next from it.
    if any(
        name.endswith("_states") and item is None for module in twin.modules() for name, item in vars(module).items()
    ):
        return True
    if length_threshold(twin.config) is None:
        return False
    clone = shallow_clone(twin)
    harness = ProbeHarness(clone, start)
    attempt(lambda: float(harness.uncached(harness.ids[:, :2]).main.sum()))
    return [*map(type, clone.modules())] != [*map(type, twin.modules())]


class RouteSearch:
    def __init__(self, twin: PreTrainedModel, start: Route, tolerance: float = TOLERANCE) -> None:
        self.harness, self.start = ProbeHarness(twin, start, tolerance), start
        self.evidence: dict[str, str] = {}
        self.drift = 0.0  # how far earlier outputs move when later tokens are added

    def run(self) -> Findings:
        route = self.with_kind(self.start)
        cache = Continuation(
            route, {} if route.causal is None else {"route": "a model that is not causal gets no cache"}
        )
        if route.causal:
            cache = find_continuation(self.harness, self.with_encoder_reuse(route))
        self.evidence.update(cache.evidence)
        route = self.with_loss(self.with_attentions(cache.route))
        plain = route.plain and self.with_padding(route.plain._replace(loss=route.loss))
        route = self.with_padding(route._replace(plain=plain))
        if route.causal is False and route.loss is Loss.NEXT_TOKEN:
            # It is meant to be continued, so `cache=None` would lose the caller's prefix: Mamba 2 on 4.46.
            route = route._replace(causal=None)
            self.evidence["route"] = "it predicts the next token, but later tokens change its earlier outputs"
        return Findings(route, self.evidence, cache, weakref.ref(type(self.harness.twin)), {})

    def with_kind(self, route: Route) -> Route:
        harness, source = self.harness, self.harness.start().source
        if source is not None and source.states is not None:
            other = harness.uncached(harness.ids, source._replace(states=-source.states)).main
            if torch.equal(other, harness.expected):
                raise ProbeMismatch("ignored the encoder's last hidden state")
        has_token_rows = harness.expected.dim() == 3 and harness.expected.shape[:2] == (ROWS, WIDTH)
        outcome = f"gave an output of shape {list(harness.expected.shape)} for {WIDTH} tokens"
        if has_token_rows if route.per_token is False else route.signature.seq2seq and not has_token_rows:
            raise ProbeMismatch(outcome)
        if not has_token_rows:
            # Question answering scores each token too, in an output of two axes.
            route = route._replace(per_token=harness.output.main_name == "start_logits", causal=False)
            self.evidence["kind"] = f"the twin {outcome}"
            self.harness = ProbeHarness(harness.twin, route, harness.tolerance)
            return route
        changed = harness.uncached(torch.cat([harness.ids[:, :PREFIX], harness.other_ids[:, PREFIX:]], 1)).main
        shift = harness.error(changed[:, :PREFIX], harness.expected[:, :PREFIX])
        self.evidence["kind"] = f"changing later tokens moved earlier outputs by {shift:.0e} of the largest"
        if shift > harness.tolerance and not route.signature.seq2seq:
            return route._replace(per_token=True, causal=False)
        self.drift = harness.error(harness.uncached(harness.ids[:, :PREFIX]).main, harness.expected[:, :PREFIX])
        shift = max(shift, self.drift)
        if shift > harness.tolerance:
            self.evidence["route"] = f"adding tokens moves its earlier outputs by {shift:.2g}, so no cache can be right"
        return route._replace(per_token=True, causal=shift <= harness.tolerance or None)

    def with_encoder_reuse(self, route: Route) -> Route:
        harness, source, reusing = self.harness, self.harness.start().source, route._replace(reuses_encoder=True)
        if source is None or harness.output.encoder_states is None:
            return route
        past = harness.start()._replace(source=source._replace(states=harness.output.encoder_states))

        def trial() -> float:
            return harness.check(harness.feed(reusing, past, harness.ids).output.main, harness.expected)

        return reusing if attempt(trial)[0] else route

    def with_padding(self, route: Route) -> Route:
        failures: list[str] = []
        takes_positions = route.positions or route.signature.parameters & {"position_ids", "decoder_position_ids"}
        for padding in (Padding.HOLES, Padding.LEFT, Padding.RIGHT, Padding.PACKED):
            # Positions come first: relative ones are right without them, but only as far as rounding goes.
            for positions in (True, False) if takes_positions else (False,):
                padded = route._replace(padding=padding, padded_positions=positions)
                passed, outcome = attempt(self.harness.honours, padded)
                if passed:
                    self.evidence["padding"] = "; ".join([f"{padding.name.lower()} {outcome}", *failures[-1:]])
                    return padded
            failures.append(f"{padding.name.lower()} {outcome}")
        self.evidence["padding"] = failures[-1]
        return route._replace(padding=Padding.NONE)

    def with_attentions(self, route: Route) -> Route:
        passed, outcome = attempt(self.harness.matches_with_attentions, route)
        self.evidence["attentions"] = f"asked for attentions, the twin {outcome}"
        return route._replace(gives_attentions=passed)

    def with_loss(self, route: Route) -> Route:
        harness, matches = self.harness, []
        if harness.expected.dim() != 3:
            return route
        labels = harness.other_ids % harness.expected.shape[-1]

        def trial() -> float:
            actual = harness.uncached(harness.ids, labels=labels).loss
            if actual is None:
                raise ProbeMismatch("gave no loss")
            for kind in Loss:
                expected = token_loss(kind, harness.expected, labels, Tokens.of({"input_ids": harness.ids}))
                if abs(float(actual - expected)) < 1e-5 * float(expected):
                    matches.append(kind)
            return 0.0

        ran, outcome = attempt(trial)
        match = f"equalled {matches[0].value}" if matches else "was no plain cross-entropy"
        self.evidence["loss"] = f"given labels, the twin's loss {match}" if ran else f"given labels, the twin {outcome}"
        return route._replace(loss=matches[0] if matches else None)

    def with_position_tables(self, findings: Findings) -> Findings:
        harness = self.harness
        if configs.setting(harness.twin.config, configs.POSITIONS) != TWIN.positions:
            self.evidence["position_limit"] = "the config names no limit"
            return findings
        ids = ordinary_ids(harness.twin.config, 1, TWIN.positions + 8)

        def reserved(run_with: Callable[[torch.Tensor], object]) -> int | None:
            def runs(length: int) -> float:
                run_with(ids[:, :length])
                return 0.0

            if attempt(runs, ids.shape[1])[0]:
                return None
            return next((spare for spare in range(4) if attempt(runs, TWIN.positions - spare)[0]), None)

        own, of_source, source = reserved(harness.uncached), None, harness.start().source
        outcome = "ran past them" if own is None else f"ran {TWIN.positions - own} tokens and failed on more"
        self.evidence["position_limit"] = f"a twin with {TWIN.positions} positions {outcome}"
        if source is not None and source.tokens.width:
            of_source = reserved(
                lambda text: harness.uncached(ids[:, :1], EncoderInput(Tokens.of({"input_ids": text})))
            )
        return findings._replace(reserved_positions=own, reserved_source_positions=of_source)
