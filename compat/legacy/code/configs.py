"""Configs with the attributes, and the RoPE settings, that they had before 5.0."""

from __future__ import annotations

import copy
import sys
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import transformers

from ..._model.rope import FULL, read_rope
from ..external_code import ExternalCode, is_library, saved_by
from ..fixes import mark_used
from ..patching import insert_base
from .calling import parameters

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("is_decoder", "add_cross_attention", "tie_encoder_decoder", "torchscript", "use_bfloat16"), False),
    **dict.fromkeys(("bos_token_id", "pad_token_id", "eos_token_id", "sep_token_id", "decoder_start_token_id")),
    **dict.fromkeys(("cross_attention_hidden_size", "prefix", "task_specific_params", "finetuning_task")),
    "tie_word_embeddings": True,
    "pruned_heads": {},
}


@lru_cache(maxsize=None)
def _generation_defaults() -> dict[str, Any]:
    return dict(transformers.GenerationConfig._get_default_generation_params())


class OldDefaults:
    _compat_code: ExternalCode

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        code, classes = self._compat_code, type(self).__mro__
        if code.needs("config-defaults", kwargs.get("transformers_version")):
            # The base class set these last, over whatever the subclass had set and not passed on.
            is_direct = (
                next(cls for cls in classes if cls.__module__.startswith("transformers."))
                is transformers.PretrainedConfig
            )
            for name, default in _DEFAULTS.items() if is_direct else ():
                if not isinstance(getattr(type(self), name, None), property):
                    setattr(self, name, kwargs.get(name, copy.copy(default)))
            vars(self).update({name: kwargs[name] for name in _generation_defaults() if name in kwargs})

    def __getattr__(self, name: str) -> object:
        """transformers asks whether a config has such an attribute, and must find that it does not."""
        if not is_library(sys._getframe(1).f_globals.get("__name__", "")):
            # Upstream takes `gradient_checkpointing` off a config when it builds the model.
            for defaults in (_DEFAULTS, _generation_defaults(), {"gradient_checkpointing": False}):
                if name in defaults and name != "use_cache":
                    mark_used("config-defaults")
                    return copy.copy(defaults[name])
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _get_generation_parameters(self) -> dict[str, Any]:
        """What `generate` and `save_pretrained` would refuse to find on a config."""
        return {}


class OldRope:
    """`rope_scaling` is a plain attribute again, and upstream's RoPE functions read the new form from it."""

    rope_scaling = None

    @property
    def rope_parameters(self) -> dict[str, Any]:
        found = read_rope({**vars(self), "rope_local_base_freq": None})
        if not found:
            raise AttributeError("rope_parameters")
        return found[FULL]

    def convert_rope_params_to_dict(self, *args: object, **kwargs: object) -> dict[str, Any]:
        kwargs.pop("ignore_keys_at_rope_validation", None)
        return kwargs

    def standardize_rope_params(self) -> None:
        """They are computed in the standard form."""

    def validate_rope(self, *args: object, **kwargs: object) -> None:
        """Old code checks its own."""


def patch_config_class(cls: type[PreTrainedConfig], code: ExternalCode) -> None:
    is_generated = is_library(getattr(vars(cls).get("__init__"), "__globals__", {}).get("__name__", ""))
    if is_generated and any("_compat_code" in vars(base) for base in cls.__bases__):
        del cls.__init__  # from 5.4 upstream writes one for a config that has none, and it would skip the parent's
    builtin: Any = next(base for base in cls.__mro__ if base.__module__.startswith("transformers."))
    if code.may_need("config-defaults"):
        insert_base(cls, OldDefaults, lambda base: is_library(base.__module__))
    if code.may_need("rope") and code.source.words & {"rope_scaling", "rope_theta"}:
        is_own = not hasattr(builtin, "rope_parameters") and "rope_parameters" not in parameters(builtin.__init__)
        insert_base(cls, OldRope if is_own else OldRopeNames, lambda base: is_library(base.__module__))
        mark_used("rope")


class OldRopeNames:
    """For a config of upstream's, whose own modules still read `rope_parameters`."""

    rope_parameters: dict[str, Any]

    @property
    def rope_theta(self) -> object:
        if is_library(sys._getframe(1).f_globals.get("__name__", "")) or not vars(self).get("rope_parameters"):
            raise AttributeError("rope_theta")
        return self.rope_parameters["rope_theta"]

    @rope_theta.setter
    def rope_theta(self, value: float) -> None:
        self.rope_parameters = {
            "rope_type": "default",
            **(vars(self).get("rope_parameters") or {}),
            "rope_theta": value,
        }

    @property
    def rope_scaling(self) -> dict[str, Any] | None:
        rope = vars(self).get("rope_parameters") or {}
        scaling = {name: value for name, value in rope.items() if name not in ("rope_theta", "partial_rotary_factor")}
        return None if rope.get("rope_type", "default") == "default" else {**scaling, "type": rope["rope_type"]}

    @rope_scaling.setter
    def rope_scaling(self, value: dict[str, Any] | None) -> None:
        kept = {name: item for name, item in (vars(self).get("rope_parameters") or {}).items() if name == "rope_theta"}
        self.rope_parameters = {**kept, "rope_type": (value or {}).get("type", "default"), **(value or {})}


_viewed: dict[type, type] = {}


def for_old_model(config: PreTrainedConfig, code: ExternalCode) -> PreTrainedConfig:
    """Old model code may take a config class of upstream's. It gets a view that answers to the old names."""
    plain: type[PreTrainedConfig] = type(config)
    if "_compat_code" in dir(plain) or not isinstance(config, transformers.PretrainedConfig):
        return config
    if not code.needs("config-defaults", saved_by(config)):
        return config
    if plain not in _viewed:
        mixins = (OldDefaults, OldRopeNames) if vars(config).get("rope_parameters") else (OldDefaults,)
        # As upstream's own, so that it is neither patched as external code nor saved as custom code.
        _viewed[plain] = type(
            plain.__name__,
            (*mixins, plain),
            {"__module__": plain.__module__, "_compat_code": code, "__init__": plain.__init__},
        )
    view: PreTrainedConfig = object.__new__(_viewed[plain])
    view.__dict__ = config.__dict__
    return view
