"""One upstream change that can break a caller."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

from packaging.version import Version

from .releases import short


@dataclass(frozen=True)
class Change:
    id: str
    since: str
    """The first release on which code for the old form fails, or gives another result."""
    old: str
    new: str
    use: str
    """What to use in its place, usually a compat call. It completes the sentence "Use ..."."""
    silent: bool = False
    """Whether the result can be wrong with no exception."""
    first: str = "0"
    """The first release that has the old form."""
    until: str | None = None
    """The first release on which the old form works again, for a fault that upstream fixed."""
    package: str = "transformers"
    keywords: tuple[tuple[str, ...], ...] = ()
    """Spellings of one keyword, newest first, which `compat.call` exchanges."""
    family_keywords: tuple[tuple[str, ...], ...] = ()
    """The same for spellings that only some model families have, with meanings that `compat.call` cannot exchange."""
    retired: Mapping[str, tuple[object, ...]] = field(default_factory=dict, hash=False)
    """Keywords that were removed, each with the values that ask for what upstream now always does."""

    def holds_on(self, release: Version) -> bool:
        """Whether the release has the new form."""
        return Version(self.since) <= release and (self.until is None or release < Version(self.until))

    def applies_to(self, release: Version) -> bool:
        """Whether the release has either form."""
        return Version(self.first) <= release

    @property
    def releases(self) -> str:
        return f"from {short(self.since)}" + (f" until {short(self.until)}" if self.until else "")

    def __str__(self) -> str:
        return f"In {self.package} {self.releases}: {self.new} Before: {self.old}"
