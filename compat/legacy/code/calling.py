"""Handing old code its cache in the form, and under the name, that it knows."""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Callable

from ..._execution.route import CACHE_KEYWORDS
from ...changes.keywords import old_spellings
from ..external_code import ExternalCode
from ..fixes import mark_used

if TYPE_CHECKING:
    from transformers import Cache, PreTrainedModel

FIRST_CACHE_KEYWORD = old_spellings("past-keyword")[0]


@lru_cache(maxsize=None)
def parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def own_keyword(function: Callable[..., object], default: str = "past_key_values") -> str:
    return next((name for name in CACHE_KEYWORDS if name in parameters(function)), default)


def knows_cache_objects(model: PreTrainedModel) -> bool:
    """Or hands its cache to a model of upstream's, which does."""
    source = model._compat_code.source
    builds_on_upstream = any(
        name.endswith(("Model", "ForCausalLM")) and name != "PreTrainedModel" for _, name in source.imports
    )
    return builds_on_upstream or bool(source.words & {"Cache", "DynamicCache", "get_seq_length"})


def in_own_form(cache: Cache, model: PreTrainedModel, undo: ExitStack) -> object:
    code: ExternalCode = model._compat_code
    if not hasattr(cache, "get_seq_length") or not code.may_need("cache-api", "cache-legacy-converters"):
        return cache
    from .caches import add_old_methods, as_tuples

    if knows_cache_objects(model):
        add_old_methods(cache, undo)
        return cache
    mark_used("cache-api")
    return as_tuples(cache) if cache.get_seq_length() else None


def forward(own: Callable[..., Any], model: PreTrainedModel, *args: object, **kwargs: object) -> object:
    """Wraps the external code's `forward`."""
    keyword = own_keyword(own, "")
    if keyword and keyword != "cache" and "cache" in kwargs and model._compat_code.may_need("cache-keyword"):
        mark_used("cache-keyword")
        kwargs[keyword] = kwargs.pop("cache")
    if kwargs.get(keyword) is None:
        return own(model, *args, **kwargs)
    with ExitStack() as undo:
        return own(model, *args, **{**kwargs, keyword: in_own_form(kwargs[keyword], model, undo)})
