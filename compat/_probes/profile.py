"""The findings for a model's class, joined with the numbers of its own config."""

from __future__ import annotations

import logging
import threading
import weakref
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Optional, Tuple

from .._execution.route import ForwardSignature, InputFacts, Route
from .._kv.media import Media, placeholders
from .._kv.past import Past
from .._kv.tokens import DOCUMENT_STARTS, Padding, Tokens
from .._model import configs
from .._model.rope import rope_switch
from .._model.wrappers import find_embedding_path
from .input_kinds import UNPROVEN, try_input_kind
from .isolation import in_experiment, isolated
from .route_search import Findings, RouteSearch, find_route
from .shrink import identity, length_threshold, shrink, with_short_thresholds

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

# The model type, and the numbers of layers, heads and hidden features.
Architecture = Tuple[str, Optional[int], Optional[int], Optional[int]]
logger = logging.getLogger(__name__.partition(".")[0])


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
        self._nested = [(vars(part), _snapshot(vars(part))) for part in configs.nested_configs(config)][1:]
        self._class, self._config = model_class, config
        self.length_threshold = length_threshold(config)
        self._long_route: Route | None = None
        self._input_facts: dict[frozenset[str], InputFacts] = {}
        fixes, window = self.findings.fixes, configs.setting(config, ("sliding_window",))
        self.fixes = fixes._replace(free_width=(window or 0) if fixes.free_width else 0)

    def warn_slow(self, reason: str) -> None:
        """Log each reason once."""
        if reason not in self._warned:
            self._warned.add(reason)
            logger.warning("%s takes a slow route to stay right: %s.", self.name, reason.rstrip("."))

    def describes(self, model: PreTrainedModel) -> bool:
        """False once the config has changed, as `set_attn_implementation` changes it."""
        for now, then in self._nested:
            if now != then:
                return False
        return bool(vars(model.config) == self._settings)

    def long_route(self) -> Route:
        """The route of a twin whose length thresholds are short enough for it to pass them."""
        if self._long_route is None:
            own, long = self.route, Profile(self._class, with_short_thresholds(self._config)).route
            if long.per_token is None:  # no such twin runs, so padding is not proven
                long = own._replace(padding=min(own.padding, Padding.RIGHT if own.causal else Padding.NONE))
            self._long_route = long._replace(causal=own.causal if long.causal == own.causal else None)
        return self._long_route

    def input_facts(self, past: Past, new: Tokens, media: Media | None) -> InputFacts:
        """For the kinds of input in the past and in the new tokens."""
        fields = (past.tokens.fields.keys() | new.fields.keys()) - {DOCUMENT_STARTS}
        either = media or past.media
        key = frozenset((*fields, *(either.inputs if either else ())))
        if key not in self._input_facts:
            if self.route.signature.seq2seq or not self.route.causal or self.findings.twin_config is None:
                return InputFacts(generates_alike=either is None)
            if in_experiment():
                return UNPROVEN
            tokens = new if media is not None or either is None else past.tokens
            if either is None and not fields >= {"input_ids", "inputs_embeds"}:
                tokens = past.tokens.join(new) if past.tokens.fields else new
            facts = isolated(lambda: try_input_kind(self.findings, self._config, tokens, either))
            if facts is None:
                return UNPROVEN
            self._input_facts[key] = facts
        return self._input_facts[key]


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
    with nullcontext() if in_experiment() else _lock:  # the thread that started the experiment may hold the lock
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


def forget(model: PreTrainedModel) -> None:
    """Its class's code has changed, so it must be probed again."""
    with _lock:
        _findings.pop(type(model), None)
        _profiles.clear()


def _limit(config: PreTrainedConfig, reserved: int | None) -> int | None:
    rows = configs.setting(config, configs.POSITIONS)
    return None if rows is None or reserved is None else rows - reserved


def _snapshot(value: object) -> object:
    """A copy that is deep enough to notice a changed entry, and still compares fast."""
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    return [_snapshot(item) for item in value] if isinstance(value, list) else value
