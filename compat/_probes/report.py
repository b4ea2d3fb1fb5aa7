"""`probe(model)`: a model's profile, as users read it."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Mapping

import torch
from torch import nn

from .inspection import inspect_model
from .profile import Profile


@dataclass(frozen=True)
class ModelProbe:
    """What a tiny twin of a model's class did. `evidence` holds a line for each fact that was measured."""

    model: str
    kind: str
    cache_keyword: str | None
    cache_layout: str | None
    forward_mutates_cache: bool | None
    route: str
    padding: str
    loss: str | None
    position_limit: int | None
    not_reproduced: tuple[str, ...]
    evidence: Mapping[str, str] = field(repr=False)

    def __str__(self) -> str:
        lines = [self.model]
        for name in (item.name for item in fields(self)[1:-2]):
            evidence = f" ({self.evidence[name]})" if name in self.evidence else ""
            lines.append(f"  {name}: {getattr(self, name)}{evidence}")
        return "\n".join([*lines, f"  not reproduced: {', '.join(self.not_reproduced) or 'nothing'}"])


def probe(model: nn.Module) -> ModelProbe:
    """Measure, on a tiny twin, how a model's class can be run. The model itself is never called.

    Args:
        model: A transformers model, wrapped or not.

    Returns:
        The route and the other facts, each with its evidence.

    Raises:
        InputError: `model` is not a transformers model.
    """
    inspection = inspect_model(model)
    inner = inspection.inner
    weight = next(inner.parameters())
    differences = [
        *([str(weight.dtype)] if weight.dtype != torch.float32 else []),
        *([f"device {weight.device}"] if weight.device.type != "cpu" else []),
        *([f"the {type(model).__name__} wrapper"] if inner is not model else []),
        *([inspection.edit] if inspection.edit else []),
    ]
    found = report(inspection.profile, *differences)
    if inspection.edit is None and not inspection.misnumbered:
        return found
    reason = "its layers were repeated or removed" if inspection.misnumbered else str(inspection.edit)
    return replace(found, route="recompute", evidence={**found.evidence, "route": reason})


def report(profile: Profile, *differences: str) -> ModelProbe:
    route, findings = profile.route, profile.findings
    causal = "encoder-decoder" if route.signature.seq2seq else "decoder"
    return ModelProbe(
        model=profile.name,
        kind="unknown" if route.causal is None else causal if route.causal else "encoder",
        cache_keyword=route.keyword,
        cache_layout=route.layout.name if route.layout else "opaque" if route.caches else None,
        forward_mutates_cache=findings.cache.mutates_cache,
        route="no cache" if route.causal is False else route.stepping.value + " with positions" * route.positions,
        padding=route.padding.name.lower(),
        loss=route.loss and route.loss.value,
        position_limit=profile.position_limit,
        not_reproduced=(*profile.not_reproduced, *differences),
        evidence=dict(findings.evidence),
    )
