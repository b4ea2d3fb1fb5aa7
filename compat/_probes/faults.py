"""Faults of a release's own uncached forward, which no route can fix."""

from __future__ import annotations

import torch
import transformers

from .._execution.model_call import call
from .._execution.step import Job
from .._model import configs
from .isolation import isolated
from .profile import Profile
from .shrink import eager_variant
from .trials import ProbeHarness, ProbeMismatch, attempt
from .twin import twin_of


def uncached_fault(profile: Profile) -> str | None:
    # A family may count its window otherwise by design, but Mistral's is known.
    if isolated(lambda: _sees_past_window(profile)) and _mistral_sees_past_window():
        return "attends to one token more than its sliding window holds; take another release"
    return _sdpa_fault(profile)


def _mistral_sees_past_window() -> bool:
    mistral = getattr(transformers, "MistralForCausalLM", None)
    if mistral is None:
        return False
    profile = Profile(mistral, mistral.config_class())
    return isolated(lambda: _sees_past_window(profile))


def _sees_past_window(profile: Profile) -> bool:
    """Count the positions that the first token reaches through the first layer."""
    findings = profile.findings
    window = findings.twin_config and configs.setting(findings.twin_config, ("sliding_window",))
    if not window or not findings.route.causal:
        return False
    with twin_of(findings.twin_class(), findings.twin_config) as twin:
        harness = ProbeHarness(twin, findings.route)
        job = Job(twin, twin, findings.route, hidden_states=True, use_cache=False)
        changed = torch.cat([harness.other_ids[:, :1], harness.ids[:, 1:]], 1)
        first, second = (
            call(job, {"input_ids": ids}, None, harness.start().source).hidden_states for ids in (harness.ids, changed)
        )
    if not first or not second:
        return False
    return int(((first[1] - second[1]).abs().amax((0, 2)) > 1e-5).sum()) == window + 1


def _sdpa_fault(profile: Profile) -> str | None:
    """Eager attention is the reference. SDPA has left out windows, causality and Gemma 2's cap on scores."""
    findings, config = profile.findings, profile.findings.twin_config
    if config is None or getattr(configs.text_config(config), "_attn_implementation", None) != "sdpa":
        return None

    def trial() -> float:
        try:
            with twin_of(findings.twin_class(), eager_variant(config)) as twin:
                harness, weights = ProbeHarness(twin, findings.route), twin.state_dict()
            with twin_of(findings.twin_class(), config) as twin:
                twin.load_state_dict(weights)
                job = Job(twin, twin, findings.route, use_cache=False)
                actual = [
                    call(job, inputs, None, harness.start().source).main for inputs in _with_and_without_mask(harness)
                ]
        except Exception:  # noqa: BLE001 - a class with no twin, or no eager attention, has nothing to compare
            return 0.0
        error = max(harness.error(main, harness.expected) for main in actual)
        if error > 20 * harness.tolerance:
            raise ProbeMismatch(f"is off by {error:.2g} with SDPA; load the model with attn_implementation='eager'")
        return error

    passed, outcome = isolated(lambda: attempt(trial))
    return None if passed else outcome


def _with_and_without_mask(harness: ProbeHarness) -> list[dict[str, torch.Tensor]]:
    return [{"input_ids": harness.ids}, {"input_ids": harness.ids, "attention_mask": torch.ones_like(harness.ids)}]
