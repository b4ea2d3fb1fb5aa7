"""`verify`: a cache only saves time, tried on the caller's own model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor, nn

from .._cache.kvcache import KVCache
from .._model import configs
from .._model.shallow_clone import shallow_clone
from .._model.wrappers import unwrap, weight_info
from .._probes.faults import sdpa_error
from .._probes.inspection import accept_edits, trusting_edits
from .._probes.isolation import isolated
from .._probes.profile import Profile, learn_from, profile_of
from .._probes.report import ModelProbe, probe
from .._probes.trials import PREFIX, ROWS, WIDTH, ProbeHarness, attempt
from .._probes.twin import ordinary_ids, twin_of
from ..errors import CompatError
from .forward import forward
from .output import ForwardOutput

# As a share of the largest logit. Half precision rounds differently when the same tokens come in other pieces.
_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 6e-2}
_LONGEST = 600


class Check(NamedTuple):
    name: str
    ok: bool
    outcome: str


@dataclass(frozen=True)
class Verification:
    """What `verify` found. Printing it shows each check.

    Attributes:
        probe: The facts that `probe` reports for the model.
        tolerance: The largest error allowed, as a share of the largest logit.
        checks: Each has `name`, `ok` and `outcome`.
    """

    probe: ModelProbe
    tolerance: float
    checks: tuple[Check, ...]

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return all(check.ok for check in self.checks)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [f"  {'ok' if check.ok else 'FAILED'}: {check.name} {check.outcome}" for check in self.checks]
        return "\n".join([f"{self.probe.model}, within {self.tolerance:.0e} of the largest logit", *lines])


@torch.no_grad()  # type: ignore[untyped-decorator,unused-ignore]
def verify(model: nn.Module) -> Verification:
    """Run a few short sequences through this very model, with and without a cache, and compare the results.

    For a model that has no twin, this also finds its route, which `forward` then takes. A model whose layers were
    replaced or patched gets its cache back if the checks pass.

    Args:
        model: A transformers model, wrapped or not. It is left as it was.

    Returns:
        Each check with its outcome. The result is true if all passed.

    Raises:
        CompatError: The model does not run on token ids alone.
    """
    resting = shallow_clone(model, training=False) if unwrap(model).training else model
    inner = unwrap(resting)
    is_quantized = bool(getattr(inner.config, "quantization_config", None))
    tolerance = _TOLERANCES.get(torch.bfloat16 if is_quantized else weight_info(inner).dtype, 1e-4)
    if profile_of(inner).route.per_token is None:
        learn_from(inner, tolerance)
    profile = profile_of(inner)
    trials = _Trials(resting, tolerance)
    with trusting_edits(resting):
        checks = [Check(name, *attempt(trial)) for name, trial in trials.all().items()]
    if all(check.ok for check in checks):
        accept_edits(model)
    checks.append(Check("the release's own uncached forward", *_own_forward_check(profile)))
    return Verification(probe(model), tolerance, tuple(checks))


def _own_forward_check(profile: Profile) -> tuple[bool, str]:
    findings, fixes = profile.findings, profile.fixes
    if fixes.eager or fixes.narrower_window:
        fault = "lets one token too many through its window" if fixes.narrower_window else "ignores a setting with SDPA"
        return True, f"{fault}, which compat corrects"

    def error_on_twin() -> float | None:
        with twin_of(findings.twin_class(), findings.twin_config) as twin:
            return sdpa_error(twin, findings.route)

    error = None if findings.twin_config is None else isolated(error_on_twin)
    return (
        error is None,
        "showed no known fault" if error is None else f"differs by {error:.2g} between SDPA and eager attention",
    )


class _Trials:
    def __init__(self, model: nn.Module, tolerance: float) -> None:
        self.model, self.profile = model, profile_of(unwrap(model))
        try:
            self.harness = ProbeHarness(self.profile.fixes.applied_to(model), self.profile.route, tolerance)
        except Exception as error:
            raise CompatError(f"{self.profile.name} does not run on token ids alone, even uncached: {error}") from error

    def all(self) -> dict[str, Callable[[], float]]:
        if self.profile.route.causal is False:
            return {"a padded batch": lambda: self.harness.honours(self.profile.route)}
        trials = {
            "several tokens, then one, after a cache": lambda: self.pieces(self.harness.ids, PREFIX),
            "a cache used twice": self.reuse,
            "a cache cut, selected and repeated": self.forks,
            "a padded batch with a hole": self.padded,
        }
        window = configs.setting(unwrap(self.model).config, configs.WINDOW)
        if window and window + 8 <= min(_LONGEST, self.profile.position_limit or _LONGEST):
            ids = ordinary_ids(unwrap(self.model).config, 1, window + 8).to(self.harness.ids.device)
            trials[f"tokens past the window of {window}"] = lambda: self.pieces(ids, window + 2)
        return trials

    def step(self, ids: Tensor, cache: KVCache | None = None, mask: Tensor | None = None) -> ForwardOutput:
        source = self.harness.start(len(ids)).source
        if source is None:
            return forward(self.model, ids, attention_mask=mask, cache=cache)
        first: dict[str, Any] = dict(source.tokens.fields) or {"encoder_outputs": source.states}
        given = first if cache is None else {}
        return forward(self.model, given, decoder_input_ids=ids, decoder_attention_mask=mask, cache=cache)

    def compare(self, output: ForwardOutput, expected: Tensor, rows: Any = slice(None)) -> float:
        main = output.last_hidden_state if output.logits is None else output.logits
        return self.harness.check(main[rows], expected)

    def pieces(self, ids: Tensor, prefix: int) -> float:
        expected = self.harness.uncached(ids).main
        several = self.step(ids[:, prefix:-1], self.step(ids[:, :prefix]).cache)
        one = self.step(ids[:, -1:], several.cache)
        return max(self.compare(several, expected[:, prefix:-1]), self.compare(one, expected[:, -1:]))

    def reuse(self) -> float:
        harness = self.harness
        cache = self.step(harness.ids[:, :PREFIX]).cache
        self.step(harness.other_ids[:, PREFIX:], cache)
        return self.compare(self.step(harness.ids[:, PREFIX:], cache), harness.expected[:, PREFIX:])

    def forks(self) -> float:
        harness = self.harness
        cache = self.step(harness.ids).cache.keep(PREFIX).select([ROWS - 1]).repeat(2)
        return self.compare(self.step(harness.ids[[-1, -1], PREFIX:], cache), harness.expected[[-1, -1], PREFIX:])

    def padded(self) -> float:
        harness, short = self.harness, PREFIX - 2
        mask = torch.ones_like(harness.ids[:, :PREFIX])
        mask[0, short:] = 0
        cache = self.step(harness.ids[:, :PREFIX], mask=mask).cache
        ids = torch.cat([harness.ids[:1, short : short + WIDTH - PREFIX], harness.ids[1:, PREFIX:]])
        expected = torch.cat([harness.expected[:1, short : short + WIDTH - PREFIX], harness.expected[1:, PREFIX:]])
        return self.compare(self.step(ids, cache), expected)
