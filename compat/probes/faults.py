"""Faults of a release's own uncached forward, which no route can mend."""

from __future__ import annotations

import torch

from ..native import settings
from ..native.calling import Job, call
from .isolation import isolated
from .profile import Profile
from .shrink import eager_variant
from .trials import Bench, Wrong, attempt
from .twin import twin_of


def uncached_fault(profile: Profile) -> str | None:
    """Eager attention is the reference: SDPA ignored Mistral's window on some releases."""
    findings, config = profile.findings, profile.findings.twin_config
    if config is None or getattr(settings.text_config(config), "_attn_implementation", None) != "sdpa":
        return None

    def trial() -> float:
        try:
            with twin_of(findings.twin_class(), eager_variant(config)) as twin:
                bench, weights = Bench(twin, findings.route), twin.state_dict()
            with twin_of(findings.twin_class(), config) as twin:
                twin.load_state_dict(weights)
                job = Job(twin, twin.config, findings.route, use_cache=False)
                actual = [
                    call(job, inputs, None, bench.start().source).main for inputs in _with_and_without_mask(bench)
                ]
        except Exception:  # noqa: BLE001 - a class with no twin, or no eager attention, has nothing to compare
            return 0.0
        error = max(bench.error(main, bench.expected) for main in actual)
        if error > 20 * bench.tolerance:
            raise Wrong(f"is off by {error:.2g} with SDPA; load the model with attn_implementation='eager'")
        return error

    passed, outcome = isolated(lambda: attempt(trial))
    return None if passed else outcome


def _with_and_without_mask(bench: Bench) -> list[dict[str, torch.Tensor]]:
    return [{"input_ids": bench.ids}, {"input_ids": bench.ids, "attention_mask": torch.ones_like(bench.ids)}]
