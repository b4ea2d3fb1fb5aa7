"""`probe(model)`: the findings for a model's class, joined with the numbers of its own config."""

from __future__ import annotations

import logging
import threading
import weakref
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Mapping, Optional, Tuple

import torch
from torch import nn

from .._execution.route import ForwardSignature, Route
from .._kv.media import placeholders
from .._kv.tokens import Padding
from .._model import configs
from .._model.rope import rope_switch
from .._model.wrappers import find_embedding_path, unwrap
from .isolation import isolated
from .route_search import Findings, RouteSearch, find_route
from .shrink import identity, shrink

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

# The model type, and the numbers of layers, heads and hidden features.
Architecture = Tuple[str, Optional[int], Optional[int], Optional[int]]
logger = logging.getLogger(__name__.partition(".")[0])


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


class Profile:
    """All that the public calls need to know of one model, worked out once. It holds no reference to the model."""

    def __init__(self, model_class: type, config: PreTrainedConfig, embedding_path: tuple[str, ...] = ()) -> None:
        signature = ForwardSignature.of(model_class, config)
        small, self.not_reproduced = shrink(config)
        self.key = identity(small)
        self.findings = _findings_for(model_class, config, self.key)
        route = self.findings.route
        signature = signature._replace(seq2seq=route.signature.seq2seq)
        self.route: Route = route._replace(
            signature=signature,
            plain=route.plain and route.plain._replace(signature=signature),
            evidence=self.findings.evidence.get("route", ""),
        )
        self.name = model_class.__name__
        self.rope_switch = rope_switch(config)
        self.position_limit = _limit(config, self.findings.reserved_positions)
        self.source_limit = _limit(config, self.findings.reserved_source_positions)
        suggested = configs.geometry(config)
        layers, heads, hidden = (
            configs.setting(config, names) for names in (configs.LAYERS, configs.HEADS, configs.HIDDEN)
        )
        self.architecture: Architecture = (getattr(config, "model_type", self.name), layers, heads, hidden)
        self.placeholders = placeholders(config)
        trusted = (False,) * 3 if getattr(config, "pruned_heads", None) else self.findings.cache.trusted_geometry
        self.geometry = configs.Geometry(*(value if ok else None for value, ok in zip(suggested, trusted)))
        self.embedding_path = embedding_path
        self.default_outputs = (config.output_hidden_states, config.output_attentions)  # slow to read on 5.x
        self._warned: set[str] = set()
        self._settings = _snapshot(vars(config))

    def warn_slow(self, reason: str) -> None:
        """Log each reason once."""
        if reason not in self._warned:
            self._warned.add(reason)
            logger.warning("%s takes a slow route to stay right: %s.", self.name, reason.rstrip("."))

    def describes(self, model: PreTrainedModel) -> bool:
        """False once the config has changed, as `set_attn_implementation` changes it."""
        return bool(vars(model.config) == self._settings)

    def report(self, *differences: str) -> ModelProbe:
        route, findings = self.route, self.findings
        causal = "encoder-decoder" if route.signature.seq2seq else "decoder"
        return ModelProbe(
            model=self.name,
            kind="unknown" if route.causal is None else causal if route.causal else "encoder",
            cache_keyword=route.keyword,
            cache_layout=route.layout.name if route.layout else "opaque" if route.caches else None,
            forward_mutates_cache=findings.cache.mutates_cache,
            route="no cache" if route.causal is False else route.stepping.value + " with positions" * route.positions,
            padding=route.padding.name.lower(),
            loss=route.loss and route.loss.value,
            position_limit=self.position_limit,
            not_reproduced=(*self.not_reproduced, *differences),
            evidence=dict(findings.evidence),
        )


_profiles: weakref.WeakKeyDictionary[Any, Profile] = weakref.WeakKeyDictionary()
_findings: weakref.WeakKeyDictionary[type, dict[str, Findings]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def profile_of(model: PreTrainedModel) -> Profile:
    """`model` is already unwrapped."""
    profile = _profiles.get(model)
    if profile is None or not profile.describes(model):
        profile = _profiles[model] = Profile(type(model), model.config, find_embedding_path(model))
    return profile


def _findings_for(model_class: type, config: PreTrainedConfig, key: str) -> Findings:
    with _lock:
        known = _findings.setdefault(model_class, {})
        if key not in known:
            known[key] = isolated(lambda: find_route(model_class, config))
        return known[key]


def learn_from(model: PreTrainedModel, tolerance: float) -> None:
    """Find the route on the model itself, for its class and settings. Only `verify` asks for this."""
    profile = profile_of(model)
    findings = RouteSearch(model, profile.route, tolerance).run()
    route = findings.route
    if configs.setting(model.config, configs.WINDOW):  # a few tokens cannot show what a hole does to a window
        cautious = {"padding": min(route.padding, Padding.LEFT), "takes_pruned": False, "plain": None}
        findings = findings._replace(route=route._replace(**cautious))  # type: ignore[arg-type]
    with _lock:
        cache = findings.cache._replace(fingerprint=())
        _findings[type(model)][profile.key] = findings._replace(cache=cache)
        _profiles.clear()


def probe(model: nn.Module) -> ModelProbe:
    """Measure, on a tiny twin, how a model's class can be run. The model itself is never called.

    Args:
        model: A transformers model, wrapped or not.

    Returns:
        The route and the other facts, each with its evidence.

    Raises:
        InputError: `model` is not a transformers model.
    """
    inner = unwrap(model)
    weight = next(inner.parameters())
    differences = [
        *([str(weight.dtype)] if weight.dtype != torch.float32 else []),
        *([f"device {weight.device}"] if weight.device.type != "cpu" else []),
        *([f"the {type(model).__name__} wrapper"] if inner is not model else []),
    ]
    return profile_of(inner).report(*differences)


def _limit(config: PreTrainedConfig, reserved: int | None) -> int | None:
    rows = configs.setting(config, configs.POSITIONS)
    return None if rows is None or reserved is None else rows - reserved


def _snapshot(value: object) -> object:
    """A copy that is deep enough to notice a changed entry, and still compares fast."""
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    return [_snapshot(item) for item in value] if isinstance(value, list) else value
