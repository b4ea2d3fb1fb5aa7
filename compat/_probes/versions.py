"""The installed versions. Every comparison of version numbers in the library is in this module."""

from __future__ import annotations

import platform
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version


class Versions:
    """Each is a `packaging` version, or None if the package is absent. Neither library is imported to read them."""

    @property
    def transformers(self) -> Version | None:
        return _version_of("transformers")

    @property
    def torch(self) -> Version | None:
        return _version_of("torch")

    @property
    def python(self) -> Version:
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


versions = Versions()


def transformers_release() -> Version:
    """For looking up records. A nightly, a candidate or a local build counts as its release."""
    return Version((versions.transformers or Version("0")).base_version)


def reads_pickles_safely() -> bool:
    """Before 2.6, a pickle can run code even with `weights_only=True` (CVE-2025-32434). No probe can show safety."""
    torch = versions.torch
    return torch is not None and torch >= Version("2.6")


def is_at_least(package: str, release: str) -> bool:
    """For the stand-ins of upstream's own version checks."""
    found = _version_of(package)
    return found is not None and Version(found.base_version) >= Version(release)


def _version_of(package: str) -> Version | None:
    # What is imported counts over what is installed: a checkout on the path has no metadata of its own.
    text = getattr(sys.modules.get(package), "__version__", None)
    try:
        return Version(str(text or metadata.version(package)))
    except (metadata.PackageNotFoundError, InvalidVersion):
        return None
