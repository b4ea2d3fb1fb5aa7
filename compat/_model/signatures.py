"""The keywords that a method takes, including those that it passes through `**kwargs` to the method it overrides."""

from __future__ import annotations

import inspect
from typing import Callable, NamedTuple

from torch import nn

Function = Callable[..., object]


class Signature(NamedTuple):
    name: str
    levels: tuple[frozenset[str], ...]  # the keywords that each function names, the outermost first
    keywords: frozenset[str]
    positional: tuple[str, ...]
    required: frozenset[str]
    is_open: bool  # it takes other keywords too, and may read or ignore them
    receiver: Function | None  # the last function that the keywords reach

    @property
    def is_upstream(self) -> bool:
        return getattr(self.receiver, "__module__", "").startswith("transformers.")


def overrides(owner: type, name: str) -> list[Function]:
    """A class's method of this name, then each one that it overrides."""
    found = (vars(parent).get(name) for parent in owner.__mro__ if parent is not nn.Module)
    return [getattr(item, "__func__", item) for item in found if item is not None]


def read_signature(*chain: Function | None, is_bound: bool = True) -> Signature:
    """`chain` is a function and those that it overrides. Entries that are not Python functions are passed over."""
    functions = [item for item in chain if item is not None and inspect.isfunction(inspect.unwrap(item))]
    levels: list[frozenset[str]] = []
    positional: tuple[str, ...] = ()
    required: set[str] = set()
    is_open, last = True, None
    for last in functions:
        parameters = list(inspect.signature(last).parameters.values())[is_bound:]
        named = [item for item in parameters if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)]
        if not any(levels):
            positional = tuple(item.name for item in named if item.kind is not item.KEYWORD_ONLY)
            required = {item.name for item in named if item.default is item.empty}
        levels.append(frozenset(item.name for item in named))
        is_open = any(item.kind is item.VAR_KEYWORD for item in parameters)
        if not is_open:
            break
    name = getattr(functions[0], "__qualname__", "") if functions else "The callable"
    receiver = None if last is None else inspect.unwrap(last)
    return Signature(
        name, tuple(levels), frozenset().union(*levels), positional, frozenset(required), is_open, receiver
    )
