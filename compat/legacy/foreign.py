"""Code outside transformers, and what is to be done for it."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, Mapping, NamedTuple

from .fixes import FIXES, note
from .target_release import Era, Source, era_of, read_source

OWN_PACKAGE = __name__.rpartition(".legacy.")[0]
_NO_SOURCE = Source(frozenset(), frozenset(), frozenset(), False, "")


class Settings(NamedTuple):
    fixes: frozenset[str]
    written_for: Era | None


class Foreign(NamedTuple):
    source: Source
    era: Era
    fixes: frozenset[str]

    def takes(self, fix: str, change: str | None = None) -> bool:
        """For a fix that does later code no harm: whether the code may be from before the change."""
        return fix in self.fixes and self.era.may_predate(change or FIXES[fix].change)

    def needs(self, fix: str, saved_by: str | None = None, change: str | None = None) -> bool:
        """For a fix that changes a meaning: whether the code is known to be from before it. If so, the fix is noted."""
        is_needed = fix in self.fixes and bool(self.era.predates(change or FIXES[fix].change, saved_by))
        if is_needed:
            note(fix)
        return is_needed


def is_library(module: str) -> bool:
    """transformers itself, and compat: their calls always keep the installed release's meaning."""
    return any(module == package or module.startswith(package + ".") for package in ("transformers", OWN_PACKAGE))


def foreign(namespace: Mapping[str, Any], settings: Settings) -> Foreign:
    """`namespace` is a module's."""
    file = Path(namespace.get("__file__") or "")
    source = read_source(file, file.stat().st_mtime_ns) if file.suffix == ".py" and file.is_file() else _NO_SOURCE
    return Foreign(source, settings.written_for or era_of(source), settings.fixes)


def foreign_class(cls: type, settings: Settings) -> Foreign | None:
    if is_library(cls.__module__):
        return None
    return foreign(getattr(sys.modules.get(cls.__module__), "__dict__", {}), settings)


def saved_by(config: Any) -> str | None:
    return getattr(config, "transformers_version", None)
