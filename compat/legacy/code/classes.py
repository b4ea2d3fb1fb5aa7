"""Patching the model and config classes of external code, as they are defined or afterwards."""

from __future__ import annotations

import re
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable

import transformers

from ..._imports.lookup import ABSENT
from ..._imports.modules import upstream_module
from ..external_code import ExternalCode, Settings, class_code, is_library
from ..patching import Patches, around, insert_base, subclasses
from . import building, calling, tying
from .attention import OldAttentionChoice
from .configs import patch_config_class
from .methods import METHODS
from .old_objects import old_object

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def code_of(cls: type) -> ExternalCode | None:
    return getattr(cls, "_compat_code", None)


def patch_new_classes(patches: Patches, current: Callable[[], Settings | None]) -> None:
    def act(cls: type) -> None:
        settings = current()
        if settings is not None:
            patch_class(cls, settings)

    for base in (transformers.PretrainedConfig, transformers.PreTrainedModel):
        patches.on_subclass(base, act)


def patch_existing_classes(settings: Settings, modules: re.Pattern[str] | None = None) -> None:
    """Those whose imports happened to work, by default in any module."""
    for cls in (*subclasses(transformers.PretrainedConfig), *subclasses(transformers.PreTrainedModel)):
        if (
            (not modules or modules.match(cls.__module__))
            and cls.__module__ in sys.modules
            and patch_class(cls, settings)
        ):
            namespace, code = vars(sys.modules[cls.__module__]), cls._compat_code  # type: ignore[attr-defined]
            if namespace.setdefault("_compat_rebound", cls) is cls:
                for module, name in code.source.imports:
                    if namespace.get(name, ABSENT) is getattr(upstream_module(module), name, None):
                        namespace[name] = old_object(name, module, namespace[name], code)


def patch_class(cls: type[PreTrainedModel], settings: Settings) -> bool:
    code = class_code(cls, settings)
    if code is None or "_compat_code" in vars(cls) or not code.may_need_any_fix:
        return False
    cls._compat_code = code
    if issubclass(cls, transformers.PretrainedConfig):
        patch_config_class(cls, code)
    else:
        _patch_model_class(cls, code)
    return True


def _patch_model_class(cls: type[PreTrainedModel], code: ExternalCode) -> None:
    def wrap(name: str, wrapper: Callable[..., Any]) -> None:
        if name in vars(cls):
            setattr(cls, name, around(vars(cls)[name], wrapper))

    def mix_in(mixin: type) -> None:
        insert_base(cls, mixin, lambda base: is_library(base.__module__))

    mix_in(building.OldLoading)
    if "_check_and_enable_sdpa" in vars(cls) and code.may_need("attention"):
        mix_in(OldAttentionChoice)
    wrap("__init__", building.construct)
    wrap("forward", calling.forward)
    if code.may_need("tied-weights"):
        mix_in(tying.MIXIN)
    if issubclass(cls, tying.OldTyingByMapping):
        if isinstance(vars(cls).get("_tied_weights_keys"), (list, tuple)):
            cls._tied_weights_keys = None
        if "tie_weights" in vars(cls) and len(calling.parameters(cls.tie_weights)) == 1:
            wrap("tie_weights", tying.tie_weights)
    for name, method in METHODS.items() if "model-methods" in code.fixes else ():
        if not hasattr(cls, name):
            setattr(cls, name, method)
    own = {name for owner in cls.__mro__ if not is_library(owner.__module__) for name in vars(owner)}
    generates = "prepare_inputs_for_generation" in own or ("forward" in own and hasattr(cls, "generate"))
    if generates and code.may_need("generate", "cache-keyword"):
        generation = import_module(".generation", __package__)
        insert_base(
            cls, generation.OldGenerationMixin, lambda base: hasattr(base, "generate") and is_library(base.__module__)
        )
        wrap("prepare_inputs_for_generation", generation.prepare_inputs)
        wrap("_update_model_kwargs_for_generation", generation.update_kwargs)
        if "_reorder_cache" in vars(cls):
            reorder = vars(cls)["_reorder_cache"]
            cls._reorder_cache = lambda model, cache, rows: generation.reorder_cache(reorder, model, cache, rows)
