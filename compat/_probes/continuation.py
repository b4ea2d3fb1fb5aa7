"""How a causal model continues from a cache: what it returns, its keyword for it, and how it takes new tokens."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import torch
import transformers

from .._execution.model_call import call, first_cache, prepared
from .._execution.outputs import cache_field
from .._execution.route import CACHE_KEYWORDS, InitialCache, Route, Stepping
from .._kv import trees
from .._kv.dynamic_cache import full_layer_lengths
from .._kv.layouts import recognize
from .._kv.state import AttentionState, OpaqueState
from .._model import configs
from .._model.window_mask import layers_that_cut_the_mask
from .cache_axes import find_cache_axes, watch_calls
from .trials import PREFIX, ROWS, ProbeHarness, ProbeMismatch, attempt, describe_failure


class Continuation(NamedTuple):
    route: Route
    evidence: dict[str, str]
    native_type: type | None = None
    mutates_cache: bool | None = None
    trusted_geometry: tuple[bool, ...] = (False, False, False)  # which of the config's numbers the cache has
    fingerprint: tuple[float, ...] = ()
    windows_new_tokens: bool = False  # its own cache keeps the whole prompt, and slides over later tokens alone


def find_continuation(harness: ProbeHarness, route: Route) -> Continuation:
    """If the model's own cache is opaque, a cache of every token's keys and values is tried beside it."""
    changed = harness.uncached(torch.cat([harness.other_ids[:, :PREFIX], harness.ids[:, PREFIX:]], 1)).main
    if harness.error(changed[:, PREFIX:], harness.expected[:, PREFIX:]) < 5 * harness.tolerance:
        return Continuation(route, {"route": "its output hardly depends on its prefix, so no cache can be checked"})
    own = _from(harness, route, InitialCache.NOTHING)
    if own.route.caches and _windows_new_tokens(harness, own.route):
        evidence = {"route": "its own cache keeps the prompt and drops later tokens, unlike its uncached forward"}
        plain = _from(harness, route, InitialCache.EMPTY)
        return (plain if plain.route.layout else Continuation(route, evidence))._replace(windows_new_tokens=True)
    if not own.route.caches and hasattr(harness.twin, "prepare_inputs_for_generation"):
        prepared_by_model = _from(harness, route, InitialCache.PREPARED)
        own = prepared_by_model if prepared_by_model.route.caches else own
    if (own.route.caches and own.route.layout) or not hasattr(transformers, "DynamicCache"):
        return own
    plain = _from(harness, route, InitialCache.EMPTY)
    if not plain.route.caches and layers_that_cut_the_mask(harness.twin):
        plain = _from(harness, route._replace(window_in_mask=True), InitialCache.EMPTY)
    if not (plain.route.caches and plain.route.layout):
        return own
    if not own.route.caches:
        return plain
    shared = {"trusted_geometry": plain.trusted_geometry, "fingerprint": plain.fingerprint}
    return own._replace(route=own.route._replace(plain=plain.route), **shared)  # type: ignore[arg-type]


def _windows_new_tokens(harness: ProbeHarness, route: Route) -> bool:
    """The route has passed with a prompt longer than the twin's window. Here the tokens after it outgrow that too."""
    has_window = route.layout is None and configs.setting(harness.twin.config, configs.WINDOW)
    return bool(has_window) and route.min_prefix < PREFIX and not attempt(harness.continues, route, (5, *[1] * 5))[0]


def _from(harness: ProbeHarness, route: Route, start: InitialCache) -> Continuation:
    evidence: dict[str, str] = {}
    try:
        return _measured(harness, route._replace(initial_cache=start), evidence)
    except Exception as error:  # noqa: BLE001 - whatever upstream raises, this way does not work
        return Continuation(route, {**evidence, "route": f"asked for a cache, it {describe_failure(error)}"})


def _measured(harness: ProbeHarness, route: Route, evidence: dict[str, str]) -> Continuation:
    keywords = _keywords(route, None)
    route = route._replace(keyword=keywords[0] if keywords else None, stepping=Stepping.TOGETHER)
    job, inputs = prepared(harness.job(route)), {"input_ids": harness.ids[:, :1].contiguous()}
    inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    if route.initial_cache is not InitialCache.NOTHING and "cache_position" in route.signature.parameters:
        inputs["cache_position"] = torch.arange(1, device=harness.ids.device)
    result = call(job, inputs, first_cache(job, inputs), harness.start().source)
    if result.cache is None:
        raise ProbeMismatch("returned none")
    layout, layers = recognize(result.cache, ROWS, length=1) or (None, [])
    kind = type(result.cache)
    shapes = sorted({str(list(tensor.shape)) for tensor in trees.tensors(result.cache) if tensor.dim() > 1})
    evidence["cache_layout"] = f"one token gave a {kind.__name__} of tensors {', '.join(shapes)}"

    field = cache_field(result.native) if route.signature.named_outputs else None
    route = _with_keyword(harness, route._replace(layout=layout), _keywords(route, field), evidence)
    written, is_replaced = watch_calls(harness, route)
    effect = "had its tensors overwritten" if written else "held other tensors" if is_replaced else "was unchanged"
    evidence["forward_mutates_cache"] = f"after a call, the {kind.__name__} passed in {effect}"
    if layout is not None and written:
        raise ProbeMismatch("wrote into the keys and values that it was given")
    if layout is None:
        state = harness.feed(route, harness.start(), harness.ids[:, :PREFIX]).past.state
        is_full = isinstance(state, OpaqueState) and full_layer_lengths(state.native) == {PREFIX}
        route = route._replace(axes=find_cache_axes(harness, route, written), has_full_layers=is_full)
    route = _with_stepping(harness, route, evidence)
    found = Continuation(_with_limits(harness, route), evidence, kind, bool(written) or is_replaced)
    if layout is None:
        return found
    shape = (len(layers), layers[0].keys.shape[1], layers[0].keys.shape[3])
    trusted = tuple(actual == said for actual, said in zip(shape, configs.geometry(harness.twin.config)))
    return found._replace(trusted_geometry=trusted, fingerprint=_fingerprint(harness, route))


def _keywords(route: Route, field: str | None) -> list[str]:
    """A signature may hide a keyword that works, or name one that is ignored, so it only orders the trials."""
    signature = route.signature
    names = [name for name in dict.fromkeys((field, *CACHE_KEYWORDS)) if name]
    named = [name for name in names if name in signature.parameters]
    return named + [name for name in names if signature.is_open and name not in named]


def _steppings(harness: ProbeHarness, route: Route) -> Iterator[Route]:
    # Leaving the mask out is faster, but a model that knows a pad id may then hide it, or warn of it.
    knows_pad_id = getattr(configs.text_config(harness.twin.config), "pad_token_id", None) is not None
    masks = [True] if route.signature.seq2seq else [knows_pad_id, not knows_pad_id]
    choices = [(masked, False) for masked in masks]
    if route.signature.parameters & {"position_ids", "decoder_position_ids", "cache_position"}:
        # A model that keeps an offset for positions on itself would use that of whichever sequence ran last.
        choices = ([] if configs.keeps_position_offset(harness.twin) else choices) + [
            (masked, True) for masked in masks
        ]
    for stepping in (Stepping.TOGETHER, Stepping.STEPS, Stepping.REPLAY):
        for masked, positions in choices:
            yield route._replace(stepping=stepping, masked=masked, positions=positions)


def _with_keyword(harness: ProbeHarness, route: Route, names: list[str], evidence: dict[str, str]) -> Route:
    failures = []
    for name in names:
        for way in _steppings(harness, route._replace(keyword=name)):
            passed, outcome = attempt(harness.continues, way, (PREFIX, 1))
            if passed:
                evidence["cache_keyword"] = f"a token after {name}= {outcome}"
                return way
            failures.append(f"{name}= {outcome}")
    raise ProbeMismatch(f"accepted it under no keyword ({failures[0] if failures else 'it has none'})")


def _with_stepping(harness: ProbeHarness, route: Route, evidence: dict[str, str]) -> Route:
    failures: list[str] = []
    for way in _steppings(harness, route):
        passed, outcome = attempt(harness.continues, way, (PREFIX, 3, 1), True)
        name = way.stepping.value + " with positions" * way.positions
        if passed:
            evidence["route"] = "; ".join([f"{name} {outcome}", *failures[:1]])
            return way
        failures.append(f"{name} {outcome}")
    raise ProbeMismatch(f"was not right after it in any way; {failures[0]}")


def _with_limits(harness: ProbeHarness, route: Route) -> Route:
    """Find the inputs for which the route is wrong."""
    if not attempt(harness.continues, route, (1, 2, 1))[0]:
        # Convolutional state has been wrong after a prefix that is shorter than the kernel.
        wrong = [length for length in range(1, PREFIX) if not attempt(harness.continues, route, (length, 2, 1))[0]]
        route = route._replace(min_prefix=max(wrong, default=1) + 1)
    if not attempt(harness.continues_from_views, route)[0]:
        if route.layout is not None:
            raise ProbeMismatch("was not right after it had been cut and repeated")
        route = route._replace(axes={})
    with_positions = route._replace(takes_pruned=True)
    return route._replace(
        pad_id_is_special=not attempt(harness.continues_after_pad_id, route)[0],
        takes_pruned=route.layout is not None and attempt(harness.continues_pruned, with_positions)[0],
    )


def _fingerprint(harness: ProbeHarness, route: Route) -> tuple[float, ...]:
    """Numbers that tell whether two releases store this class's keys and values in the same format."""
    size = configs.setting(harness.twin.config, ("vocab_size",)) or 64
    state = harness.feed(route, harness.start(1), harness.ids.new_tensor([[9, 17, 26]]) % size).past.state
    assert isinstance(state, AttentionState)
    parts = [tensor.flatten().float().cpu() for tensor in state.layers[0].tensors[:2]]
    return tuple(float(part @ torch.arange(len(part)).float().sin() / part.norm()) for part in parts)
