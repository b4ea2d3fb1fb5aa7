"""Imports of old code: removed names, and for model code the old forms of objects that changed."""

from __future__ import annotations

import builtins
import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Mapping, Sequence

import transformers

from .._imports.lookup import ABSENT, find, missing
from .._imports.modules import installed_path, is_module
from .._probes.versions import predates_place
from ..changes.names import places_of
from .code.old_objects import old_object, placeholder
from .external_code import ExternalCode, Settings, external_code, is_library
from .fixes import mark_used
from .patching import Patches


def hook_imports(patches: Patches, current: Callable[[], Settings | None]) -> None:
    """Intercept `from transformers... import` in external code. transformers' own modules stay as they are."""
    plain = builtins.__import__

    def hook(
        name: str,
        globals: dict[str, Any] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if not level and fromlist and globals and name.partition(".")[0] == "transformers" and "*" not in fromlist:
            settings = current()
            if settings and not is_library(globals.get("__name__") or ""):
                return _import_from(
                    name, fromlist, globals, external_code(globals, settings), sys._getframe(1).f_lineno, plain
                )
        return plain(name, globals, locals, fromlist, level)

    patches.set(builtins, "__import__", hook)


def _import_from(
    path: str,
    names: Sequence[str],
    namespace: dict[str, Any],
    code: ExternalCode,
    line: int,
    plain: Callable[..., ModuleType],
) -> ModuleType:
    module = path.partition(".")[2]
    restores = "imports" in code.fixes and line not in code.source.guarded_lines
    is_model_code = code.source.defines_model
    is_absent = installed_path(module) != module and (is_module(module) or "_archive_maps" in module)
    real = None if restores and is_absent else plain(path, namespace, None, names, 0)
    answer = ModuleType(path)
    for name in names:
        found = getattr(real, name, ABSENT)
        if found is ABSENT and restores:
            found = _removed_name(name, module)
            found = placeholder(name, module) if found is ABSENT and is_model_code else found
            if found is not ABSENT:
                mark_used("imports")
        if is_model_code and (found is not ABSENT or restores):
            found = old_object(name, module, found, code)
        if found is ABSENT:
            raise ImportError(missing(name, module), name=path)
        setattr(answer, name, found)
    if is_model_code:
        _hook_later_imports(namespace, code)
    return answer


def _hook_later_imports(namespace: dict[str, Any], code: ExternalCode) -> None:
    """For the imports inside the module's functions, which run after the hook is gone."""

    def own_import(
        name: str,
        globals: dict[str, Any] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level or not fromlist or name.partition(".")[0] != "transformers":
            return builtins.__import__(name, globals, locals, fromlist, level)
        return _import_from(name, fromlist, namespace, code, sys._getframe(1).f_lineno, builtins.__import__)

    if (
        code.target.before is not None
        and namespace.get("__name__") != "__main__"
        and "_compat_imports" not in namespace
    ):
        namespace.update(_compat_imports=True, __builtins__={**vars(builtins), "__import__": own_import})


def _removed_name(name: str, module: str) -> object:
    """Never a name of later releases: code that looks for one must find that it is not there."""
    places = places_of(name)
    return ABSENT if places and predates_place(places[0]) else find(name, module)


def restore_names(patches: Patches, settings: Settings) -> None:
    """For `import transformers.old_module` and `transformers.OldName`. Nothing that exists is replaced."""
    if "imports" not in settings.fixes:
        return
    finder = _OldModules()
    sys.meta_path.append(finder)
    patches.callback(finder.withdraw)
    lazy = getattr(type(transformers), "__getattr__", None)
    if lazy is not None:
        patches.set(type(transformers), "__getattr__", lambda module, name: _attribute(module, name, lazy))
    for path, module in list(sys.modules.items()):
        if (
            path.partition(".")[0] == "transformers"
            and type(module) is ModuleType
            and "__getattr__" not in vars(module)
        ):
            patches.set(module, "__getattr__", lambda name, module=module: _attribute(module, name, None))


def _attribute(module: ModuleType, name: str, own: Callable[[ModuleType, str], object] | None) -> object:
    try:
        if own is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return own(module, name)
    except AttributeError:
        caller = sys._getframe(2).f_globals.get("__name__") or ""
        if (
            name.startswith("__")
            or is_library(caller)
            or caller.partition(".")[0] in ("importlib", "_frozen_importlib")
        ):
            raise
        inner = module.__name__.partition(".")[2]
        path = f"{inner}.{name}".lstrip(".")
        if installed_path(path) != path and is_module(path):
            found: object = import_module(f"transformers.{path}")
        else:
            found = _removed_name(name, inner) if places_of(name) else ABSENT
        if found is ABSENT:
            raise
    mark_used("imports")
    return found


class _OldModules(MetaPathFinder, Loader):
    """It is asked last, so only for modules that the release lacks."""

    def __init__(self) -> None:
        self._made: list[str] = []

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = fullname.partition(".")
        if package != "transformers" or not module or module.startswith("models") or not is_module(module):
            return None
        frame: Any = sys._getframe(1)
        while frame.f_back and ("importlib" in frame.f_globals.get("__name__", "") or frame.f_globals is globals()):
            frame = frame.f_back
        is_asked_for = not is_library(frame.f_globals.get("__name__", ""))
        return ModuleSpec(fullname, self, is_package=True) if is_asked_for else None

    def exec_module(self, module: ModuleType) -> None:
        def attribute(name: str) -> object:
            found = ABSENT if name.startswith("__") else _removed_name(name, inner)
            if found is ABSENT:
                raise AttributeError(name if name.startswith("__") else missing(name, inner))
            return found

        inner = module.__name__.partition(".")[2]
        vars(module)["__getattr__"] = attribute
        self._made.append(module.__name__)
        mark_used("imports")

    def withdraw(self) -> None:
        sys.meta_path.remove(self)
        for path in self._made:
            sys.modules.pop(path, None)
            parent, _, name = path.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(name, None)
