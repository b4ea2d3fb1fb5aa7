"""The installed versions, and every decision that the library bases on a version number.

Only `changes` and `matrix` also handle version numbers: as data about releases that need not be installed.
"""

from __future__ import annotations

import platform
import sys
from importlib import metadata
from typing import Iterable, NamedTuple

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from ..changes.names import Place
from ..changes.record import Change
from ..changes.records import CHANGES
from ..changes.releases import recorded_releases
from ..errors import UnsupportedError


class Versions:
    """The installed versions, as `packaging` versions. Neither library is imported to read them."""

    @property
    def transformers(self) -> Version | None:
        """None if it is not installed."""
        return _version_of("transformers")

    @property
    def torch(self) -> Version | None:
        """None if it is not installed."""
        return _version_of("torch")

    @property
    def python(self) -> Version:
        """That of the running interpreter."""
        return Version(platform.python_version().rstrip("+"))

    @property
    def torch_needed(self) -> Version | None:
        """The oldest torch that the installed transformers declares that it works with."""
        try:
            requirements = [Requirement(line) for line in metadata.requires("transformers") or ()]
        except metadata.PackageNotFoundError:
            return None
        floors = [
            Version(clause.version)
            for requirement in requirements
            if requirement.name == "torch"
            and (not requirement.marker or requirement.marker.evaluate({"extra": "torch"}))
            for clause in requirement.specifier
            if clause.operator == ">="
        ]
        return max(floors, default=None)

    @property
    def torch_too_old(self) -> bool:
        """Whether torch is older than `torch_needed`. A nightly or release candidate counts as its release."""
        torch, needed = self.torch, self.torch_needed
        return torch is not None and needed is not None and Version(torch.base_version) < needed

    def __str__(self) -> str:
        return f"transformers {self.transformers or 'absent'}, torch {self.torch or 'absent'}"

    def __repr__(self) -> str:
        return f"<versions: {self}, Python {self.python}>"


versions: Versions = Versions()


def has_change(change: Change) -> bool:
    """Whether the installed transformers has the record's new form."""
    return change.holds_on(_release())


def has_place(place: Place) -> bool:
    """Whether the wheel of the installed release has a name at this place."""
    return place.holds_on(_release())


def predates_place(place: Place) -> bool:
    return _release() < place.since


def is_recorded_release() -> bool:
    return _release() in recorded_releases("transformers")


def why_absent_here(name: str, module: str) -> str:
    from ..changes.explanations import why_absent  # it loads difflib, which only an error needs

    return why_absent(name, _release(), module)


class TargetReleases(NamedTuple):
    """The releases that some code may have been written for: from `first`, and before `before`.

    In the methods, a `change` is a record's ID, or a release where the detail is too small to have a record.
    """

    first: Version
    before: Version | None
    is_stated: bool = False  # the user named `first`

    @staticmethod
    def between(firsts: Iterable[str], befores: Iterable[str]) -> TargetReleases:
        """Code with signs of both an old and a new release supports several, and is as new as its newest sign."""
        first = max(map(_since, ("0", *firsts)))
        return TargetReleases(first, min((end for end in map(_since, befores) if end > first), default=None))

    def may_predate(self, change: str) -> bool:
        return self.first < _since(change)

    def predates(self, change: str, saved_by: str | None = None) -> bool | None:
        """None if nothing tells. The release that saved a checkpoint counts only if the code can be of that release."""
        since = _since(change)
        if self.is_stated or self.first >= since:
            return self.first < since
        if self.before is not None and self.before <= since:
            return True
        saver = _if_release(saved_by)
        return None if saver is None or (self.before is not None and saver >= self.before) else saver < since

    def last_recorded(self) -> Version | None:
        """None if the code may be of any later release."""
        releases = recorded_releases("transformers")
        return None if self.before is None else max(release for release in releases if release < self.before)


def _since(change: str) -> Version:
    return Version(CHANGES[change].since if change in CHANGES else change)


def _if_release(text: str | None) -> Version | None:
    try:
        return Version(Version(text).base_version) if text else None
    except InvalidVersion:
        return None


def _release() -> Version:
    """A nightly, a release candidate or a local build of transformers counts as its release."""
    return Version((versions.transformers or Version("0")).base_version)


def require_python_for_matrix() -> None:
    if sys.version_info < (3, 15):
        raise UnsupportedError(
            f"compat matrix needs Python 3.15 or later, and this is {versions.python}. Its cells can still use older "
            "ones. Run: uvx --python 3.15 --from 'transformers-compat[matrix]' compat matrix ..."
        )


def reads_pickles_safely() -> bool:
    """Before 2.10, a pickle can run code even with `weights_only=True` (CVE-2026-24747). No probe can show safety."""
    torch = versions.torch
    return torch is not None and torch >= Version("2.10")


def is_at_least(package: str, release: str) -> bool:
    """For backports of upstream's own version checks, and for facts that were read from the wheels."""
    found = _version_of(package)
    return found is not None and Version(found.base_version) >= Version(release)


def _version_of(package: str) -> Version | None:
    # What is imported counts over what is installed: a checkout on the path has no metadata of its own.
    text = getattr(sys.modules.get(package), "__version__", None)
    try:
        return Version(str(text or metadata.version(package)))
    except (metadata.PackageNotFoundError, InvalidVersion):
        return None
