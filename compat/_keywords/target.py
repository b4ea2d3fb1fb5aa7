"""Which keywords a callable really reads. Its own signature may hide them behind `**kwargs`."""

from __future__ import annotations

import inspect
from functools import lru_cache, partial
from typing import Any, NamedTuple

from torch import nn

from .._model.wrappers import unwrap_if_wrapped
from ..errors import InputError

_GENERATING = ("generate", "prepare_inputs_for_generation")


class Signature(NamedTuple):
    name: str
    keywords: frozenset[str]
    positional: tuple[str, ...]
    required: frozenset[str]
    is_open: bool
    """It takes other keywords too, and may read or swallow them."""
    is_upstream: bool
    knows_cache_objects: bool


class Target(NamedTuple):
    signature: Signature
    owner: Any
    """The module whose `forward` or `generate` is called, or None."""
    is_generating: bool = False


def target_of(function: Any) -> Target:
    if isinstance(function, partial):
        target = target_of(function.func)
        positional = target.signature.positional[len(function.args) :]
        required = target.signature.required - {*function.keywords, *target.signature.positional[: len(function.args)]}
        return target._replace(signature=target.signature._replace(positional=positional, required=required))
    if not callable(function):
        raise InputError(f"call needs a function or a class, not a {type(function).__name__}.")
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(function, nn.Module) or (isinstance(owner, nn.Module) and name in ("__call__", *_GENERATING)):
        module = unwrap_if_wrapped(function if isinstance(function, nn.Module) else owner)
        signature = _signature(*_overrides(type(module), "forward"))
        patched = vars(module).get("forward")
        if patched is not None:
            signature = _signature(getattr(patched, "__func__", None), *_overrides(type(module), "forward"))
        if name in _GENERATING:
            return Target(signature._replace(name=name, positional=(), is_open=True), module, is_generating=True)
        return Target(signature, module)
    if isinstance(function, type):
        return Target(_signature(*_overrides(function, "__init__"))._replace(name=function.__name__), None)
    if inspect.ismethod(function):
        chain = _overrides(owner if isinstance(owner, type) else type(owner), name)
        # From `super().method`, the overrides above it do not run.
        rest = chain[chain.index(function.__func__) :] if function.__func__ in chain else [function.__func__, *chain]
        is_forward = isinstance(owner, nn.Module) and name == "forward"
        return Target(_signature(*rest), owner if is_forward else None)
    if inspect.isfunction(function):
        return Target(_signature(function, is_bound=False), None)
    return Target(_signature(*_overrides(type(function), "__call__")), None)


def _overrides(owner: type, name: str) -> list[Any]:
    found = (vars(parent).get(name) for parent in owner.__mro__ if parent is not nn.Module)
    return [getattr(item, "__func__", item) for item in found if item is not None]


@lru_cache(maxsize=1024)
def _signature(*chain: Any, is_bound: bool = True) -> Signature:
    """`chain` is a method and those that it overrides, to which it may hand its `**kwargs`."""
    functions = [item for item in chain if inspect.isfunction(item)]
    keywords: set[str] = set()
    positional: tuple[str, ...] = ()
    required: set[str] = set()
    is_open, last = True, None
    for last in functions:
        parameters = list(inspect.signature(last).parameters.values())[is_bound:]
        named = [item for item in parameters if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)]
        if not keywords:
            positional = tuple(item.name for item in named if item.kind is not item.KEYWORD_ONLY)
            required = {item.name for item in named if item.default is item.empty}
        keywords.update(item.name for item in named)
        is_open = any(item.kind is item.VAR_KEYWORD for item in parameters)
        if not is_open:
            break
    inner = inspect.unwrap(last) if last else None
    return Signature(
        name=getattr(functions[0], "__qualname__", "") if functions else "The callable",
        keywords=frozenset(keywords),
        positional=positional,
        required=frozenset(required),
        is_open=is_open,
        is_upstream=getattr(inner, "__module__", "").startswith("transformers."),
        knows_cache_objects=any("Cache" in name for name in getattr(inner, "__globals__", ())),
    )
