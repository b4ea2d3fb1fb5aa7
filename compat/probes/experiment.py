"""Finding a model class's route: try each way from the fastest to the most cautious, and keep the first right one."""

from __future__ import annotations

import itertools
import weakref
from typing import Any, Callable, Iterator, NamedTuple

import torch

from ..native import settings, trees
from ..native.calling import call, prepared
from ..native.layouts import recognize
from ..native.loss import token_loss
from ..native.outputs import cache_field
from ..native.past import Source
from ..native.route import CACHE_KEYWORDS, Feeding, Loss, Route, Signature
from ..native.state import Attention, State, write_state
from ..native.tokens import Padding, Tokens
from . import shrink
from .trials import PREFIX, ROWS, TOLERANCE, WIDTH, Bench, Wrong
from .twin import buildable_classes, ordinary_ids, twin_of


class Findings(NamedTuple):
    route: Route
    evidence: dict[str, str]
    twin_class: Callable[[], Any]  # a weak reference, since the findings are kept for as long as the class lives
    generate_faults: dict[Any, str | None]  # filled in as they are needed
    layout_name: str | None = None
    native_type: type | None = None
    mutates_cache: bool | None = None
    trusted_geometry: tuple[bool, ...] = (False, False, False)  # which of the config's numbers the cache has
    reserved_positions: int | None = None  # rows of the position table that no token gets; None without a table
    reserved_source_positions: int | None = None


def investigate(model_class: type, config: Any) -> Findings:
    """`config` is already shrunken."""
    reasons = []
    signature = Signature.of(model_class, config)
    starts = [Route(signature)]
    if signature.seq2seq:  # with a classifier's head, an encoder-decoder makes its decoder's input from the source
        starts.append(Route(signature._replace(seq2seq=False), per_token=False))
    for candidate, start in itertools.product(buildable_classes(model_class), starts):
        try:
            with twin_of(candidate, config) as twin:
                return _Experiment(twin, start).run()
        except Exception as error:  # noqa: BLE001 - a class that cannot be shrunk fails in any way at all
            reasons.append(describe_failure(error))
    evidence = {"route": f"no twin of {model_class.__name__} could be run: it {reasons[0]}"}
    return Findings(Route(signature), evidence, weakref.ref(model_class), {})


def describe_failure(error: Exception) -> str:
    if isinstance(error, Wrong):
        return str(error)
    return f"raised {type(error).__name__}: {' '.join(str(error).split())[:100]}"


def attempt(trial: Callable[..., float], *arguments: Any) -> tuple[bool, str]:
    """Whether the trial passed, and its outcome in words."""
    try:
        return True, f"matched the uncached forward to {trial(*arguments):.0e}"
    except Exception as error:  # noqa: BLE001 - whatever upstream raises, the route does not work
        return False, describe_failure(error)


class _Experiment:
    def __init__(self, twin: Any, start: Route) -> None:
        self.route = start
        self.bench = Bench(twin, self.route)
        self.evidence: dict[str, str] = {}
        self.found: dict[str, Any] = {}

    def settle(self, **choices: Any) -> None:
        self.route = self.route._replace(**choices)

    def run(self) -> Findings:
        self.find_kind()
        if self.route.causal:
            self.find_encoder_reuse()
            self.find_continuation()
        else:
            self.evidence["route"] = "a model that is not causal is never given a cache"
        self.find_padding()
        self.find_attentions()
        self.find_loss()
        if self.route.causal is False and self.route.loss is Loss.NEXT_TOKEN:
            # It is meant to be continued, so `cache=None` would lose the caller's prefix: Mamba 2 on 4.46.
            self.settle(causal=None)
            self.evidence["route"] = "it predicts the next token, but later tokens change its earlier outputs"
        self.find_position_tables()  # last, because long inputs change dynamic RoPE for good
        return Findings(self.route, self.evidence, weakref.ref(type(self.bench.twin)), {}, **self.found)

    def find_kind(self) -> None:
        bench = self.bench
        has_token_rows = bench.expected.dim() == 3 and bench.expected.shape[:2] == (ROWS, WIDTH)
        outcome = f"gave an output of shape {list(bench.expected.shape)} for {WIDTH} tokens"
        if has_token_rows if self.route.per_token is False else self.route.signature.seq2seq and not has_token_rows:
            raise Wrong(outcome)
        if not has_token_rows:
            # Question answering scores each token too, in an output of two axes.
            self.settle(per_token=bench.result.main_name == "start_logits", causal=False)
            self.evidence["kind"] = f"the twin {outcome}"
            self.bench = Bench(bench.twin, self.route)
            return
        changed = bench.uncached(torch.cat([bench.ids[:, :PREFIX], bench.other_ids[:, PREFIX:]], 1)).main
        shift = bench.error(changed[:, :PREFIX], bench.expected[:, :PREFIX])
        self.settle(per_token=True, causal=shift <= TOLERANCE)
        self.evidence["kind"] = f"changing later tokens moved earlier outputs by {shift:.0e} of the largest"

    def find_encoder_reuse(self) -> None:
        source = self.bench.start().source
        if source is None:
            return
        route = self.route._replace(reuses_encoder=True)
        past = self.bench.start()._replace(source=Source(source.tokens, self.bench.result.encoder_states))

        def trial() -> float:
            return self.bench.check(self.bench.feed(route, past, self.bench.ids).result.main, self.bench.expected)

        self.settle(reuses_encoder=self.bench.result.encoder_states is not None and attempt(trial)[0])

    def find_continuation(self) -> None:
        bench = self.bench
        changed = bench.uncached(torch.cat([bench.other_ids[:, :PREFIX], bench.ids[:, PREFIX:]], 1)).main
        if bench.error(changed[:, PREFIX:], bench.expected[:, PREFIX:]) < 20 * TOLERANCE:
            self.evidence["route"] = "the twin's output hardly depends on its prefix, so no cache can be checked"
            return
        ran, outcome = attempt(self.find_cache)
        if not ran:
            self.evidence["route"] = f"asked for a cache, the twin {outcome}"
            return
        failures: list[str] = []
        for route in self.feedings():
            passed, outcome = attempt(self.continues_every_way, route)
            way = route.feeding.value + (" with positions" if route.positions else "")
            if passed:
                self.route = route._replace(pad_id_is_special=not attempt(bench.continues_after_pad_id, route)[0])
                self.evidence["route"] = "; ".join([f"{way} {outcome}", *failures[:1]])
                return
            failures.append(f"{way} {outcome}")
        self.evidence["route"] = f"no way to continue is right; {failures[0]}"

    def feedings(self) -> Iterator[Route]:
        takes_positions = self.route.signature.parameters & {"position_ids", "decoder_position_ids", "cache_position"}
        for feeding in (Feeding.TOGETHER, Feeding.STEPS, Feeding.REPLAY):
            for positions in (False, True) if takes_positions else (False,):
                yield self.route._replace(feeding=feeding, positions=positions)

    def continues_every_way(self, route: Route) -> float:
        # Recurrent models have been wrong only after a very short prefix.
        errors = [self.bench.continues(route, sizes) for sizes in ((PREFIX, 3, 1), (1, 2, 1))]
        return max(*errors, self.bench.continues_from_views(route) if route.layout else 0.0)

    def find_cache(self) -> float:
        """Find the layout of the cache, the keyword that takes it back, and what a call does to it."""
        bench = self.bench
        job = prepared(bench.job(self.route._replace(feeding=Feeding.TOGETHER)))
        result = call(job, {"input_ids": bench.ids[:, :1].contiguous()}, None, bench.start().source)
        if result.cache is None:
            raise Wrong("returned none")
        layout, layers = recognize(result.cache, ROWS) or (None, [])
        if any(layer.keys.shape[2] != 1 or len(layer.keys) != ROWS for layer in layers):
            layout = None
        native_type = type(result.cache)
        self.found.update(layout_name=layout.name if layout else "opaque", native_type=native_type)
        shapes = sorted({str(list(tensor.shape)) for tensor in trees.tensors(result.cache) if tensor.dim() > 1})
        self.evidence["cache_layout"] = f"one token gave a {native_type.__name__} of tensors {', '.join(shapes)}"
        if layout is not None:
            shape = (len(layers), layers[0].keys.shape[1], layers[0].keys.shape[3])
            self.found["trusted_geometry"] = tuple(a == b for a, b in zip(shape, settings.geometry(bench.twin.config)))
        self.settle(layout=layout, in_place=layout is None)
        field = cache_field(result.native) if self.route.signature.named_outputs else None
        return self.find_keyword(field)

    def find_keyword(self, field: str | None) -> float:
        signature = self.route.signature
        # A signature may hide a keyword that works, or name one that is swallowed: it only sets the order.
        names = sorted(
            dict.fromkeys(filter(None, (field, *CACHE_KEYWORDS))), key=lambda name: name not in signature.parameters
        )
        failures: list[str] = []
        for name in names:
            for way in self.feedings() if signature.open or name in signature.parameters else ():
                route = way._replace(keyword=name)
                passed, outcome = attempt(self.bench.continues, route, (1, 1)) if route.layout else (False, "")
                if not passed:
                    passed, outcome = attempt(self.bench.continues, route, (PREFIX, 1))
                if passed:
                    self.evidence["cache_keyword"] = f"a token after {name}= {outcome}"
                    self.settle(keyword=name)
                    return self.find_mutation(route)
                failures.append(f"{name}= {outcome}")
        raise Wrong(f"took it back under no keyword ({failures[0] if failures else 'it has none'})")

    def find_mutation(self, route: Route) -> float:
        bench = self.bench
        past = bench.feed(route, bench.start(), bench.ids[:, :PREFIX]).past
        assert past.state is not None
        state: State = past.state.map(torch.clone)
        native = write_state(state, route.layout, in_place=False)
        before = trees.tensors(native)
        values = [tensor.clone() for tensor in before]
        inputs = {"input_ids": bench.ids[:, PREFIX : PREFIX + 1].contiguous()}
        if route.positions and "cache_position" in route.signature.parameters:
            inputs["cache_position"] = torch.tensor([PREFIX])
        call(prepared(bench.job(route)), inputs, native, past.source)
        written = any(not torch.equal(tensor, value) for tensor, value in zip(before, values))
        replaced = [id(tensor) for tensor in trees.tensors(native)] != [id(tensor) for tensor in before]
        if written and isinstance(state, Attention):
            raise Wrong("wrote into the keys and values that it was given")
        self.settle(in_place=written)
        self.found["mutates_cache"] = written or replaced
        effect = "had its tensors overwritten" if written else "held other tensors" if replaced else "was unchanged"
        self.evidence["forward_mutates_cache"] = f"after a call, the {type(native).__name__} passed in {effect}"
        return 0.0

    def find_padding(self) -> None:
        failures: list[str] = []
        for padding in (Padding.HOLES, Padding.LEFT, Padding.RIGHT, Padding.PACKED):
            # Positions come first: relative ones are right without them, but only as far as rounding goes.
            takes_positions = self.route.signature.parameters & {"position_ids", "decoder_position_ids"}
            for positions in (True, False) if takes_positions or self.route.positions else (False,):
                route = self.route._replace(padding=padding, padded_positions=positions)
                passed, outcome = attempt(self.bench.honours, route)
                if passed:
                    self.route = route
                    self.evidence["padding"] = "; ".join([f"{padding.name.lower()} {outcome}", *failures[-1:]])
                    return
            failures.append(f"{padding.name.lower()} {outcome}")
        self.settle(padding=Padding.NONE)
        self.evidence["padding"] = failures[-1]

    def find_attentions(self) -> None:
        passed, outcome = attempt(self.bench.is_unmoved_by_attentions, self.route)
        self.settle(gives_attentions=passed)
        self.evidence["attentions"] = f"asked for attentions, the twin {outcome}"

    def find_loss(self) -> None:
        bench = self.bench
        if bench.expected.dim() != 3:
            return
        labels = bench.other_ids % bench.expected.shape[-1]

        def trial() -> float:
            actual = bench.uncached(bench.ids, labels=labels).loss
            if actual is None:
                raise Wrong("gave no loss")
            for kind in Loss:
                expected = token_loss(kind, bench.expected, labels, Tokens.of({"input_ids": bench.ids}))
                if abs(float(actual - expected)) < 1e-5 * float(expected):
                    self.settle(loss=kind)
            return 0.0

        ran, outcome = attempt(trial)
        match = f"equalled {self.route.loss.value}" if self.route.loss else "was no plain cross-entropy"
        self.evidence["loss"] = f"given labels, the twin's loss {match}" if ran else f"given labels, the twin {outcome}"

    def find_position_tables(self) -> None:
        bench = self.bench
        if settings.setting(bench.twin.config, settings.POSITIONS) != shrink.POSITIONS:
            self.evidence["position_limit"] = "the config names no limit"
            return
        ids = ordinary_ids(bench.twin.config, 1, shrink.POSITIONS + 8)

        def reserved(run_with: Callable[[torch.Tensor], object]) -> int | None:
            def runs(length: int) -> float:
                run_with(ids[:, :length])
                return 0.0

            if attempt(runs, ids.shape[1])[0]:
                return None
            return next((spare for spare in range(4) if attempt(runs, shrink.POSITIONS - spare)[0]), None)

        found = self.found["reserved_positions"] = reserved(bench.uncached)
        outcome = "ran past them" if found is None else f"ran {shrink.POSITIONS - found} tokens and failed on more"
        self.evidence["position_limit"] = f"a twin with {shrink.POSITIONS} positions {outcome}"
        if self.route.signature.seq2seq:
            self.found["reserved_source_positions"] = reserved(
                lambda source: bench.uncached(ids[:, :1], Source(Tokens.of({"input_ids": source})))
            )
