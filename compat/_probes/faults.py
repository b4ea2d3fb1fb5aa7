"""Faults of a release's own uncached forward, and the settings that avoid them."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

import torch

from .._execution.model_call import call
from .._execution.route import Route
from .._execution.step import Job
from .._model import configs
from .._model.fixes import ModelFixes, has_setting_beyond_sdpa
from .trials import ProbeHarness, ProbeMismatch, attempt

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def find_fixes(twin: PreTrainedModel, route: Route) -> ModelFixes:
    has_setting = has_setting_beyond_sdpa(twin.config)
    window = configs.setting(twin.config, ("sliding_window",)) or 0
    # Without a setting to explain a difference, either side may be the wrong one.
    eager = bool(has_setting or window) and sdpa_error(twin, route) is not None
    # From 4.53 one function builds every model's window. Before, some took a helper that was off by one.
    is_upstreams = any(owner.__module__.startswith("transformers.models.") for owner in type(twin).__mro__)
    may_be_wider = bool(window and route.causal) and is_upstreams and not find_spec("transformers.masking_utils")
    narrower = may_be_wider and attempt(_sees_past_window, ModelFixes(eager).applied_to(twin), route, window)[0]
    return ModelFixes(eager, narrower, free_width=0 if eager and has_setting else window)


def sdpa_error(twin: PreTrainedModel, route: Route) -> float | None:
    """How far SDPA is from eager attention. None if they agree, or if they cannot be compared."""
    if getattr(configs.text_config(twin.config), "_attn_implementation", None) != "sdpa":
        return None
    errors = []

    def trial() -> float:
        own, eager = ProbeHarness(twin, route), ProbeHarness(ModelFixes(eager=True).applied_to(twin), route)
        errors.append(eager.error(own.expected, eager.expected))
        if errors[0] > 20 * eager.tolerance:
            raise ProbeMismatch
        return errors[0]

    return errors[0] if not attempt(trial)[0] and errors else None


def _sees_past_window(twin: PreTrainedModel, route: Route, window: int) -> float:
    """Count the positions that the first token reaches through the first layer."""
    harness = ProbeHarness(twin, route)
    job = Job(twin, twin, route, hidden_states=True, use_cache=False)
    changed = torch.cat([harness.other_ids[:, :1], harness.ids[:, 1:]], 1)
    inputs = ({"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in (harness.ids, changed))
    first, second = (call(job, each, None, harness.start().source).hidden_states for each in inputs)
    if not first or not second or int(((first[1] - second[1]).abs().amax((0, 2)) > 1e-5).sum()) != window + 1:
        raise ProbeMismatch
    return 0.0
