"""Handing old code its cache in the form, and under the name, that it knows."""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, Callable

from ..._execution.route import CACHE_KEYWORDS
from ..fixes import note
from ..foreign import Foreign


@lru_cache(maxsize=None)
def parameters(function: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


def own_keyword(function: Any, default: str = "past_key_values") -> str:
    return next((name for name in CACHE_KEYWORDS if name in parameters(function)), default)


def knows_cache_objects(model: Any) -> bool:
    """Or hands its cache to a model of upstream's, which does."""
    source = model._compat_code.source
    builds_on_upstream = any(
        name.endswith(("Model", "ForCausalLM")) and name != "PreTrainedModel" for _, name in source.imports
    )
    return builds_on_upstream or bool(source.words & {"Cache", "DynamicCache", "get_seq_length"})


def in_own_form(cache: Any, model: Any, undo: ExitStack) -> Any:
    code: Foreign = model._compat_code
    if not hasattr(cache, "get_seq_length") or not code.takes("cache-api", "cache-legacy-converters"):
        return cache
    from .caches import as_tuples, lend_old_methods

    if knows_cache_objects(model):
        lend_old_methods(cache, undo)
        return cache
    note("cache-api")
    return as_tuples(cache) if cache.get_seq_length() else None


def forward(own: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """In place of a foreign `forward`."""
    keyword = own_keyword(own, "")
    if keyword and keyword != "cache" and "cache" in kwargs and model._compat_code.takes("cache-keyword"):
        note("cache-keyword")
        kwargs[keyword] = kwargs.pop("cache")
    if kwargs.get(keyword) is None:
        return own(model, *args, **kwargs)
    with ExitStack() as undo:
        return own(model, *args, **{**kwargs, keyword: in_own_form(kwargs[keyword], model, undo)})
