"""The executor's `Job` for a call of `forward` or `generate`."""

from __future__ import annotations

from torch import nn

from .._execution.step import Job
from .._inputs import Inputs
from .._probes.inspection import Inspection
from .._probes.versions import versions
from ..errors import InputError, UnsupportedError


def make_job(model: nn.Module, inspection: Inspection, named: Inputs, rollback: bool) -> Job:
    """`named` holds no more tokens. Its switches are taken out, and the rest goes to the model as it is."""
    profile = inspection.profile
    use_cache = named.pop("use_cache", True)
    hidden_states = named.pop("output_hidden_states", profile.default_outputs[0])
    attentions = named.pop("output_attentions", profile.default_outputs[1])
    if type(hidden_states) is not bool and hidden_states is not None:
        raise InputError(f"output_hidden_states must be True or False, not {hidden_states!r}.")
    if attentions and not profile.route.gives_attentions:
        raise UnsupportedError(
            f"{profile.name} gives no attentions with {versions}: {profile.findings.evidence['attentions']}."
        )
    return inspection.job(model)._replace(
        options=named,
        hidden_states=bool(hidden_states),
        attentions=bool(attentions),
        use_cache=bool(use_cache),
        rollback=rollback,
    )
