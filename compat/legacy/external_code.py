"""Code outside transformers and compat, and which fixes it gets."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, NamedTuple

from .._probes.versions import TargetReleases
from .fixes import FIXES, mark_used
from .target_release import SourceFacts, read_source, target_releases

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

OWN_PACKAGE = __name__.rpartition(".legacy.")[0]
_NO_SOURCE = SourceFacts(frozenset(), frozenset(), frozenset(), False, "")


class Settings(NamedTuple):
    fixes: frozenset[str]
    written_for: TargetReleases | None


class ExternalCode(NamedTuple):
    source: SourceFacts
    target: TargetReleases
    fixes: frozenset[str]

    @property
    def may_need_any_fix(self) -> bool:
        return any(self.target.may_predate(fix.change) for fix in FIXES.values())

    def may_need(self, fix: str, change: str | None = None) -> bool:
        """For a fix that does later code no harm: whether the code may be from before the change."""
        return fix in self.fixes and self.target.may_predate(change or FIXES[fix].change)

    def needs(self, fix: str, saved_by: str | None = None, change: str | None = None) -> bool:
        """For a fix that changes a meaning: whether the code is known to be from before it. If so, the fix is noted."""
        is_needed = fix in self.fixes and bool(self.target.predates(change or FIXES[fix].change, saved_by))
        if is_needed:
            mark_used(fix)
        return is_needed


def is_library(module: str) -> bool:
    """transformers itself, and compat: their calls always keep the installed release's meaning."""
    return any(module == package or module.startswith(package + ".") for package in ("transformers", OWN_PACKAGE))


def external_code(namespace: Mapping[str, Any], settings: Settings) -> ExternalCode:
    """`namespace` is a module's."""
    file = Path(namespace.get("__file__") or "")
    source = read_source(file, file.stat().st_mtime_ns) if file.suffix == ".py" and file.is_file() else _NO_SOURCE
    return ExternalCode(source, settings.written_for or target_releases(source), settings.fixes)


def class_code(cls: type, settings: Settings) -> ExternalCode | None:
    if is_library(cls.__module__):
        return None
    return external_code(getattr(sys.modules.get(cls.__module__), "__dict__", {}), settings)


def saved_by(config: PreTrainedConfig) -> str | None:
    return getattr(config, "transformers_version", None)
