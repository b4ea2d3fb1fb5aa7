"""Which keywords a callable really reads. Its own signature may hide them behind `**kwargs`."""

from __future__ import annotations

import inspect
from functools import lru_cache, partial
from typing import NamedTuple

from torch import nn

from .._model.signatures import Function, Signature, overrides, read_signature
from .._model.wrappers import unwrap_if_wrapped
from ..errors import InputError

_GENERATING = ("generate", "prepare_inputs_for_generation")


class Target(NamedTuple):
    signature: Signature
    owner: nn.Module | None
    """The module whose `forward` or `generate` is called, or None."""
    is_generating: bool = False


def target_of(function: object) -> Target:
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
        signature = _signature(*overrides(type(module), "forward"))
        patched = vars(module).get("forward")
        if patched is not None:
            signature = _with_patch(signature, patched)
        if name in _GENERATING:
            return Target(signature._replace(name=name, positional=(), is_open=True), module, is_generating=True)
        return Target(signature, module)
    if isinstance(function, type):
        return Target(_signature(*overrides(function, "__init__"))._replace(name=function.__name__), None)
    if inspect.ismethod(function):
        chain = overrides(owner if isinstance(owner, type) else type(owner), name)
        # From `super().method`, the overrides above it do not run.
        rest = chain[chain.index(function.__func__) :] if function.__func__ in chain else [function.__func__, *chain]
        is_forward = isinstance(owner, nn.Module) and name == "forward"
        return Target(_signature(*rest), owner if is_forward else None)
    if inspect.isfunction(function):
        return Target(_signature(function, is_bound=False), None)
    return Target(_signature(*overrides(type(function), "__call__")), None)


def _with_patch(signature: Signature, patched: Function) -> Signature:
    """A `forward` on the instance, such as a bound method, a closure or accelerate's wrapper of the class's own."""
    own = read_signature(getattr(patched, "__func__", patched), is_bound=inspect.ismethod(patched))
    if own.receiver is None or own.receiver is signature.receiver:
        return signature
    if not own.is_open:
        return own
    outer = own if own.keywords else signature
    return signature._replace(
        name=own.name,
        levels=own.levels + signature.levels,
        keywords=own.keywords | signature.keywords,
        positional=outer.positional,
        required=outer.required,
    )


@lru_cache(maxsize=1024)
def _signature(*chain: Function | None, is_bound: bool = True) -> Signature:
    return read_signature(*chain, is_bound=is_bound)
