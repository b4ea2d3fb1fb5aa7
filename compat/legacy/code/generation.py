"""`generate` for old code. The installed release's `generate` runs, and the code's hooks get their old arguments."""

from __future__ import annotations

import re
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Callable

import torch
import transformers
from torch import Tensor

from ..._execution.route import CACHE_KEYWORDS
from ..external_code import is_library, saved_by
from ..fixes import mark_used
from .calling import FIRST_CACHE_KEYWORD, in_own_form, knows_cache_objects, own_keyword, parameters

if TYPE_CHECKING:
    from transformers import Cache, GenerationConfig, PreTrainedModel
    from transformers.utils import ModelOutput

_Upstream: Any = transformers.GenerationMixin
_PLAIN = parameters(_Upstream.prepare_inputs_for_generation)
# The name under which this release's `generate` keeps the cache.
_CACHE = "cache" if "cache" in _PLAIN else "past_key_values"
_LATER_ARGUMENTS = ("next_sequence_length", "is_first_iteration")


def _keyword(model: PreTrainedModel) -> str:
    return own_keyword(type(model).forward)


def _has_own(model: PreTrainedModel, name: str) -> bool:
    return any(name in vars(cls) for cls in type(model).__mro__ if not is_library(cls.__module__))


def _is_called_by_generate() -> bool:
    """And not by the code itself, through `super()`."""
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__", "").endswith(".legacy.patching"):
        frame = frame.f_back
    return is_library(frame.f_globals.get("__name__", ""))


def _old_arguments(
    model: PreTrainedModel, input_ids: Tensor, kwargs: dict[str, Any], undo: ExitStack
) -> dict[str, Any]:
    """The arguments of `prepare_inputs_for_generation` in 4.x."""
    count, is_first = (kwargs.pop(name, None) for name in _LATER_ARGUMENTS)
    keyword = _keyword(model)
    cache = in_own_form(kwargs.pop(_CACHE, None), model, undo)
    if cache is not None:
        kwargs[keyword] = cache
    mask, length = kwargs.get("attention_mask"), input_ids.shape[1]
    if mask is not None and not model.config.is_encoder_decoder:
        length = mask.shape[1]
        if len(mask) != len(input_ids):  # the row of ones from `_prepare_cache_for_generation`
            kwargs["attention_mask"] = mask[:1].expand(len(input_ids), -1)
    if kwargs.get("cache_position") is None and "cache_position" in model._compat_code.source.words:
        embeds = kwargs.get("inputs_embeds") if is_first else None
        given = (input_ids if embeds is None else embeds).shape[1]
        count = length if kwargs.get(keyword) is None else count or given
        kwargs["cache_position"] = torch.arange(length - count, length, device=input_ids.device)
    return kwargs


def prepare_inputs(
    own: Callable[..., Any], model: PreTrainedModel, input_ids: Tensor, *args: object, **kwargs: object
) -> object:
    """Wraps the external code's `prepare_inputs_for_generation`."""
    if not _is_called_by_generate() or not isinstance(model, OldGenerationMixin):
        return own(model, input_ids, *args, **kwargs)
    mark_used("generate")
    with ExitStack() as undo:
        kwargs = _old_arguments(model, input_ids, kwargs, undo)
        if FIRST_CACHE_KEYWORD in parameters(own):  # to 4.25
            kwargs[FIRST_CACHE_KEYWORD] = kwargs.pop(_keyword(model), None)
        return own(model, input_ids, *args, **kwargs)


def update_kwargs(
    own: Callable[..., Any],
    model: PreTrainedModel,
    outputs: ModelOutput,
    model_kwargs: dict[str, Any],
    **options: object,
) -> object:
    """Wraps the external code's `_update_model_kwargs_for_generation`."""
    is_open = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters(own).values())
    model_kwargs[_keyword(model)] = model_kwargs.pop(_CACHE, None)
    taken = {name: value for name, value in options.items() if is_open or name in parameters(own)}
    updated = own(model, outputs, model_kwargs, **taken)
    own_cache = updated.pop(_keyword(model), None)
    return {**updated, _CACHE: updated.get(_CACHE, own_cache)}


def reorder_cache(own: Any, model: PreTrainedModel, cache: Cache, rows: Tensor) -> object:
    """Wraps the external code's `_reorder_cache`, which was for tuples."""
    if cache is None:
        return None
    if hasattr(cache, "reorder_cache"):
        cache.reorder_cache(rows)
        return cache
    return own.__get__(model, type(model))(cache, rows)


class OldGenerationMixin(_Upstream):  # type: ignore[misc]
    """Upstream looks for "GenerationMixin" in the names of a class's bases."""

    def generate(self, *args: Any, **kwargs: Any) -> object:
        for name in kwargs.keys() & set(CACHE_KEYWORDS):
            if isinstance(kwargs[name], (tuple, list)) and _CACHE in _PLAIN and "is_first_iteration" in _PLAIN:
                from .caches import as_object

                kwargs[name] = as_object(kwargs[name])
        return super().generate(*args, **kwargs)

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        past_key_values: Cache | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        cache_position: Tensor | None = None,
        **kwargs: Any,
    ) -> object:
        """What code from 4.46 on inherits."""
        keyword, named = _keyword(self), parameters(type(self).forward)
        given = {"attention_mask": attention_mask, "inputs_embeds": inputs_embeds, "cache_position": cache_position}
        kwargs = {**kwargs, **given, **({} if past_key_values is None else {_CACHE: past_key_values})}
        kwargs.setdefault(_CACHE, kwargs.pop(keyword, None) if keyword != _CACHE else None)
        later = {name: kwargs.get(name) for name in _LATER_ARGUMENTS if name in _PLAIN}
        with ExitStack() as undo:
            kwargs = _old_arguments(self, input_ids, kwargs, undo)
        position, cache, mask = kwargs.pop("cache_position"), kwargs.pop(keyword, None), kwargs["attention_mask"]
        if position is not None:
            known = {"next_sequence_length": len(position), "is_first_iteration": int(position[0]) == 0}
            later = {name: known[name] for name in later}
        if (
            "position_ids" in named
            and kwargs.get("position_ids") is None
            and not self.config.is_encoder_decoder
            and mask is not None
        ):
            kwargs["position_ids"] = (mask.long().cumsum(-1) - 1).masked_fill(mask == 0, 1)
        if "cache_position" in _PLAIN:
            kwargs["cache_position"] = position
        inputs = super().prepare_inputs_for_generation(input_ids, **{_CACHE: cache}, **later, **kwargs)
        inputs[keyword] = inputs.pop(_CACHE, None)
        inputs.pop("cache_position", None)
        return {**inputs, "cache_position": position} if "cache_position" in named else inputs

    def _prepare_position_ids_for_generation(self, *args: object) -> None:
        """From 5.3 these cover the whole sequence. Old hooks would pass them on with one token."""

    def _validate_model_kwargs(self, model_kwargs: dict[str, Any]) -> None:
        super()._validate_model_kwargs({name: value for name, value in model_kwargs.items() if name != _CACHE})

    def _prepare_cache_for_generation(
        self, generation_config: GenerationConfig, model_kwargs: dict[str, Any], *args: object, **kwargs: object
    ) -> None:
        code = self._compat_code
        if model_kwargs.get("position_ids", 0) is None:
            del model_kwargs["position_ids"]
        if model_kwargs.get("attention_mask", 0) is None and hasattr(generation_config, "_mask_length"):  # from 5.18
            model_kwargs["attention_mask"] = torch.ones(
                1, generation_config._mask_length, dtype=torch.long, device=self.device
            )
        hybrid: Any = getattr(sys.modules.get(type(self).__module__), "HybridCache", None)
        is_usual = generation_config.cache_implementation in (None, "hybrid")
        if model_kwargs.get(_CACHE) is not None or generation_config.use_cache is False or not is_usual:
            super()._prepare_cache_for_generation(generation_config, model_kwargs, *args, **kwargs)
        elif hasattr(hybrid, "target"):
            spare = 0 if code.target.predates("4.49", saved_by(self.config)) else 1
            model_kwargs[_CACHE] = hybrid(self.config.get_text_config(), None, generation_config.max_length - spare)
        elif re.search(r"DynamicCache\(config=", code.source.text):
            super()._prepare_cache_for_generation(generation_config, model_kwargs, *args, **kwargs)
        elif self._takes_an_empty_cache():
            from ..._kv.dynamic_cache import empty_cache

            model_kwargs[_CACHE] = empty_cache(self.config.is_encoder_decoder)

    def _takes_an_empty_cache(self) -> bool:
        """Earlier hooks take any cache for a filled one, and keep only the last token."""
        is_declared = getattr(self, "_supports_cache_class", False) and not getattr(self, "_is_stateful", False)
        is_inherited = not _has_own(self, "prepare_inputs_for_generation")
        return knows_cache_objects(self) and _keyword(self) == "past_key_values" and bool(is_declared or is_inherited)

    def _update_model_kwargs_for_generation(
        self, outputs: ModelOutput, model_kwargs: dict[str, Any], *args: object, **kwargs: object
    ) -> object:
        kwargs.pop("standardize_cache_format", None)
        updated = super()._update_model_kwargs_for_generation(outputs, model_kwargs, *args, **kwargs)
        for name in CACHE_KEYWORDS:
            updated.pop(name, None)
        return {**updated, _CACHE: _cache_in(outputs)}

    def _extract_past_from_model_output(self, outputs: ModelOutput, *args: object, **kwargs: object) -> object:
        """From 4.42 it gave the cache's name too."""
        is_pair = re.search(r"\w+, \w+ = self\._extract_past|_extract_past[^=]*?\)\[1\]", self._compat_code.source.text)
        return (_keyword(self), _cache_in(outputs)) if is_pair else _cache_in(outputs)


def _cache_in(outputs: ModelOutput) -> object:
    return next((outputs[name] for name in CACHE_KEYWORDS if name in outputs.keys()), None)  # noqa: SIM118 - 5.24's `in` takes old names too
