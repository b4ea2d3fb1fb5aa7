"""State of a model or a call that no probe can see, checked on each call."""

from __future__ import annotations

import logging
from typing import Any

import torch

from .._execution.route import Route, Stepping
from .._kv.layouts import STACKED
from .._kv.tokens import Padding
from .._model.configs import keeps_position_offset
from .._model.wrappers import has_virtual_tokens
from .._probes.profile import Profile

logger = logging.getLogger(__name__.partition(".")[0])


def route_now(model: Any, inner: Any, profile: Profile, has_media: bool) -> Route:
    """The probed route, made more cautious where the model's present state demands it."""
    route = profile.route
    if route.causal is False:
        return route._replace(has_virtual_tokens=True) if model is not inner and has_virtual_tokens(model) else route
    if model is not inner and has_virtual_tokens(model):
        warn_once(profile, "a prompt-learning adapter puts a prefix of its own before the tokens")
        return _recomputing(route)._replace(has_virtual_tokens=True, reuses_encoder=False, loss=route.loss)
    # GPT-2 to 4.2 carries its stacked cache through checkpointed layers, and fails there without one.
    if inner.training and route.layout is not STACKED and _loses_cache_in_training(inner):
        return _recomputing(route)
    if has_media and keeps_position_offset(inner):
        warn_once(profile, "it keeps the positions after an image on the model, where another sequence can change them")
        return _recomputing(route)
    if route.stepping is not Stepping.TOGETHER:
        warn_once(profile, profile.findings.evidence["route"])
    return route


def rope_regime(profile: Profile, length: int) -> int:
    return 0 if profile.rope_switch is None else profile.rope_switch.regime(length)


def warn_once(profile: Profile, reason: str) -> None:
    if reason not in profile.warned:
        profile.warned.add(reason)
        logger.warning("%s takes a slow route to stay right: %s.", profile.name, reason.rstrip("."))


def _recomputing(route: Route) -> Route:
    return route._replace(
        stepping=Stepping.RECOMPUTE,
        masked=True,
        positions=False,
        padded_positions=False,
        padding=min(route.padding, Padding.RIGHT),
    )


def _loses_cache_in_training(model: Any) -> bool:
    """Checkpointed layers drop the cache, and LayerDrop leaves layers out of it."""
    if any(
        value
        for name, value in vars(model.config).items()
        if name.endswith("layerdrop") and name != "encoder_layerdrop"
    ):
        return True
    if getattr(model.config, "gradient_checkpointing", False):  # where the switch is from 3.0 to 4.10
        return True
    return any(vars(module).get("gradient_checkpointing") for module in torch.nn.Module.modules(model))
