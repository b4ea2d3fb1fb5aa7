"""Who made a call, which decides between an old meaning and the new."""

from __future__ import annotations

import sys
import sysconfig
from typing import Any

from ..external_code import OWN_PACKAGE, ExternalCode, Settings, external_code, is_library

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")})
_WRAPPER_MODULES = ("torch.", f"{OWN_PACKAGE}.legacy.patching", f"{OWN_PACKAGE}.legacy.scripts", "functools")


def caller(settings: Settings) -> ExternalCode | None:
    """None for transformers and compat. Only the main script's release is read from its source.

    An installed library gets the fixes that change no meaning, whatever `written_for` says.
    """
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_WRAPPER_MODULES):
        frame = frame.f_back
    namespace = frame.f_globals
    name = namespace.get("__name__", "")
    if is_library(name):
        return None
    if name == "__main__":
        return external_code(namespace, settings)
    package = (getattr(sys.modules["__main__"], "__package__", None) or "").partition(".")[0]
    is_installed = (namespace.get("__file__") or "").startswith(_INSTALLED) and name.partition(".")[0] != package
    return external_code({}, settings._replace(written_for=None) if is_installed else settings)
