"""Modules under compat's prefix that answer for those of transformers, present or past."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from .lookup import ABSENT, find, missing
from .modules import is_module, upstream_module


def mirror_transformers(prefix: str) -> None:
    """Turn the package of this name into the mirror of the top level, with the others below it."""

    class Mirror(ModuleType):
        def __getattr__(self, name: str) -> object:
            return _attribute(prefix, _inner(prefix, self.__name__), name)

        def __dir__(self) -> list[str]:
            return dir(upstream_module(_inner(prefix, self.__name__)))

        def __setattr__(self, name: str, value: object) -> None:
            if not name.startswith("__") and not isinstance(value, Mirror):
                raise AttributeError(f"Setting {name!r} on {self.__name__} would not reach transformers. Patch that.")
            super().__setattr__(name, value)

    sys.modules[prefix].__class__ = Mirror
    sys.meta_path.append(_Finder(prefix, Mirror))


class _Finder(MetaPathFinder, Loader):
    """It answers for no module outside its prefix."""

    def __init__(self, prefix: str, mirror: type[ModuleType]) -> None:
        self._prefix, self._mirror = prefix, mirror

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not fullname.startswith(self._prefix + "."):
            return None
        inner = _inner(self._prefix, fullname)
        if not is_module(inner):
            # `from ... import name` comes here for a name that is no attribute, and would drop any other message.
            module, _, name = inner.rpartition(".")
            raise ImportError(missing(name, module), name=fullname)
        return ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._mirror(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A mirror holds nothing: each name is looked up when it is asked for."""


def _inner(prefix: str, fullname: str) -> str:
    return fullname[len(prefix) + 1 :]


def _attribute(prefix: str, module: str, name: str) -> object:
    if name.startswith("__"):  # tools ask every module for these
        if name not in ("__version__", "__all__"):
            raise AttributeError(name)
        return getattr(upstream_module(module), name)
    path = f"{module}.{name}".lstrip(".")
    found = find(name, module)
    is_submodule = isinstance(found, ModuleType) and found.__name__ == f"transformers.{path}"
    if is_submodule or (found is ABSENT and is_module(path)):
        return import_module(f"{prefix}.{path}")
    if found is ABSENT:
        raise AttributeError(missing(name, module))
    return found
