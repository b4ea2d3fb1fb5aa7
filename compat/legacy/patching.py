"""Monkey patches that can be undone."""

from __future__ import annotations

from contextlib import ExitStack
from functools import wraps
from typing import Any, Callable

_ABSENT = object()


class Patches(ExitStack):
    """Closing it restores what was there."""

    def set(self, owner: object, name: str, value: object) -> None:
        before = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.callback(lambda: delattr(owner, name) if before is _ABSENT else setattr(owner, name, before))

    def around(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        if name in vars(owner):
            self.set(owner, name, around(vars(owner)[name], wrapper))

    def on_subclass(self, base: Any, act: Callable[[Any], None]) -> None:
        """Act on each class that is derived from `base` from now on."""
        own = vars(base).get("__init_subclass__")

        def hook(cls: Any, /, *args: object, **kwargs: object) -> None:
            (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(*args, **kwargs)
            act(cls)

        self.set(base, "__init_subclass__", classmethod(hook))


def around(original: Any, wrapper: Callable[..., Any]) -> Any:
    """`wrapper(function, *args, **kwargs)` in place of a function or a classmethod, under the same signature."""
    if isinstance(original, (classmethod, staticmethod)):
        return type(original)(around(original.__func__, wrapper))

    @wraps(original)
    def wrapped(*args: object, **kwargs: object) -> object:
        return wrapper(original, *args, **kwargs)

    return wrapped


def subclasses(base: type[object]) -> list[type]:
    """Each after its parents."""
    found = {child for direct in base.__subclasses__() for child in (direct, *subclasses(direct))}
    return sorted(found, key=lambda cls: len(cls.__mro__))


def insert_base(cls: type, mixin: type, ahead_of: Callable[[type], bool]) -> None:
    """Put the mixin before the first base that `ahead_of` picks, or last. A base that it derives from gives way."""
    if not issubclass(cls, mixin):
        bases = list(cls.__bases__)
        bases.insert(next((i for i, base in enumerate(bases) if ahead_of(base)), len(bases)), mixin)
        cls.__bases__ = tuple(base for base in bases if base is mixin or not issubclass(mixin, base))
