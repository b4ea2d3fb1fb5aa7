"""Building and loading a model of old code: its dtype, its buffers and its initialization."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Callable

import torch
import transformers
from torch import nn

from ..._loading.checkpoint import Checkpoint
from ..._model.configs import first_of
from ..._model.meta_init import parameters_on_meta
from ...changes.keywords import spellings
from ..external_code import ExternalCode, saved_by
from ..fixes import mark_used
from ..patching import Patches
from .configs import for_old_model
from .refusals import check_fixable
from .tying import finish_building, restore_sharing

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_building = threading.local()
_Model: Any = object  # for type checkers, `super()` is upstream's model


def construct(init: Callable[..., None], model: PreTrainedModel, *args: object, **kwargs: object) -> None:
    """Wraps each `__init__` of an external class."""
    code: ExternalCode = model._compat_code
    under_way = vars(_building).setdefault("models", [])
    if any(model is other for other in under_way):  # through `super().__init__`
        return init(model, *args, **kwargs)
    args = tuple(for_old_model(argument, code) for argument in args)
    kwargs = {name: for_old_model(argument, code) for name, argument in kwargs.items()}
    keeps_buffers = getattr(_building, "is_loading", False) and code.may_need("buffers") and torch.empty(0).is_meta
    with ExitStack() as stack:
        under_way.append(model)
        stack.callback(under_way.pop)
        if keeps_buffers:
            stack.enter_context(parameters_on_meta())
        init(model, *args, **kwargs)
        check_fixable(model)
        finish_building(model)
    if (
        keeps_buffers
        and not under_way
        and _is_converted_by_type(model)
        and code.needs("loaded-weights", saved_by(model.config))
    ):
        vars(model.config)["model_type"] = None  # until the weights are in
    if keeps_buffers:
        model._compat_buffers = {
            (part, name): buffer for part in model.modules() for name, buffer in part._buffers.items()
        }
    return None


class OldLoading(_Model):  # type: ignore[misc]
    """Comes before upstream's classes among the bases of an external one."""

    _compat_code: ExternalCode

    @classmethod
    def from_pretrained(cls, *args: object, **kwargs: object) -> object:
        is_unset = first_of(kwargs, spellings("dtype")) is None
        if is_unset and cls._compat_code.needs("default-dtype", _saver(cls, args, kwargs)):
            kwargs["dtype"] = torch.float32
        was_loading, _building.is_loading = getattr(_building, "is_loading", False), True
        try:
            loaded = super().from_pretrained(*args, **kwargs)
        finally:
            _building.is_loading = was_loading
        for part in (loaded[0] if isinstance(loaded, tuple) else loaded).modules():
            vars(part).pop("_compat_buffers", None)
            restore_sharing(part)
        return loaded

    def initialize_weights(self) -> object:
        code, is_loading = self._compat_code, getattr(_building, "is_loading", False)
        if is_loading and any(model is self for model in getattr(_building, "models", ())):
            return None  # its weights have no memory yet, and this is called again once they are loaded
        if vars(self.config).get("model_type", "") is None:
            del self.config.model_type
        for owner in self.modules():
            _restore_buffers(vars(owner).pop("_compat_buffers", {}))
        if not code.may_need("loaded-weights"):
            return super().initialize_weights()
        if code.target.predates("init-overwrites", saved_by(self.config)):
            for part in self.modules():
                if next(part.parameters(), None) is None:  # upstream would fill their buffers in the way of 5.x
                    part._is_hf_initialized = True
        loaded = [
            (part, name, weight)
            for part in self.modules()
            for name, weight in part._parameters.items()
            if getattr(weight, "_is_hf_initialized", False)
        ]
        with ExitStack() as undo:
            # A parent's `_init_weights` may write into its children. It finds tensors without memory there.
            for part, name, weight in loaded:
                undo.callback(part._parameters.__setitem__, name, weight)
                part._parameters[name] = nn.Parameter(torch.empty(weight.shape, device="meta"))
                part._parameters[name]._is_hf_initialized = True
                mark_used("loaded-weights")
            return super().initialize_weights()


def _is_converted_by_type(model: PreTrainedModel) -> bool:
    """To 5.12, weights are renamed and fused as for upstream's model of the same `model_type`, whatever the code."""
    conversions = getattr(transformers.modeling_utils, "get_model_conversion_mapping", None)
    if conversions is None:
        return False
    with_type = len(conversions(model))
    with Patches() as patches:
        patches.set(model.config, "model_type", None)
        return len(conversions(model)) != with_type


def _saver(cls: type[OldLoading], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """The release that saved the checkpoint. Its config is read early only if the code does not show its release."""
    code: ExternalCode = cls._compat_code
    if (
        kwargs.get("config") is not None
        or code.target.predates("default-dtype") is not None
        or not code.may_need("default-dtype")
    ):
        return saved_by(kwargs.get("config"))
    checkpoint = Checkpoint(args[0] if args else kwargs["pretrained_model_name_or_path"], dict(kwargs))
    return (checkpoint.json("config.json") or {}).get("transformers_version")


def _restore_buffers(built: dict[tuple[nn.Module, str], Any]) -> None:
    """Upstream has put empty memory in the place of each buffer that the checkpoint did not fill."""
    for (part, name), buffer in built.items():
        current = part._buffers.get(name)
        if (
            buffer is not None
            and current is not None
            and current is not buffer
            and not hasattr(current, "_is_hf_initialized")
        ):
            part._buffers[name] = buffer if current.is_meta else buffer.to(current.device)
            mark_used("buffers")
