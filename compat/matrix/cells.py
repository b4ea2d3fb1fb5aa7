"""A cell, and the Python, torch and pins that fit its release of transformers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

LATEST = "latest"


class _Fit(NamedTuple):
    releases: str
    torch: str
    python: str


# Few distinct builds of torch, because each takes gigabytes and cells that share one cost almost nothing.
_FITS = (
    _Fit("<2.9", "1.4.0", "3.8"),
    _Fit("<3", "1.5.1", "3.8"),
    _Fit("<4.19", "1.7.1", "3.8"),
    _Fit("<4.32", "1.12.1", "3.10"),
    _Fit("", "2.13.0", "3.11"),
)
# What old releases need but do not declare: (package, its releases, the pin).
_PINS = (
    ("torch", "<1.10", "numpy<1.24"),
    ("torch", "<2.3", "numpy<2"),
    ("transformers", "<4.19", "six"),
    ("transformers", ">=4.1,<4.6", "setuptools"),
    ("transformers", ">=4.3,<4.6", "packaging<22"),
    ("transformers", ">=4.16,<4.18", "tokenizers<0.13"),
    ("transformers", "<4", "protobuf<3.21"),
)


@dataclass(frozen=True)
class Cell:
    """A version is exact, a minor such as "4.30" that stands for its last patch, or "latest"."""

    transformers: str
    torch: str
    python: str
    why: str = ""
    optional: bool = False

    @staticmethod
    def fitted(
        transformers: str, torch: str | None = None, python: str | None = None, why: str = "", optional: bool = False
    ) -> Cell:
        fit = next(fit for fit in _FITS if _is_in(transformers, fit.releases))
        return Cell(transformers, torch or fit.torch, python or fit.python, why, optional)

    @property
    def id(self) -> str:
        return f"transformers-{self.transformers}-torch-{self.torch}-py{self.python}"

    def specifiers(self) -> dict[str, SpecifierSet]:
        return {"transformers": _specifier(self.transformers), "torch": _specifier(self.torch)}

    def requirements(self) -> list[str]:
        pins = [pin for package, releases, pin in _PINS if _is_in(getattr(self, package), releases)]
        return [*(f"{package}{specifier}" for package, specifier in self.specifiers().items()), *pins]

    def mismatches(self, installed: dict[str, str]) -> list[str]:
        """How the versions found in an environment differ from this cell's."""
        wanted = {**self.specifiers(), "python": _specifier(self.python)}
        return [
            f"{name} is {installed[name]}, not {getattr(self, name)}"
            for name, specifier in wanted.items()
            if not specifier.contains(installed[name], prereleases=True)
        ]


@dataclass(frozen=True)
class Matrix:
    install: tuple[str, ...]
    run: tuple[str, ...]
    cells: tuple[Cell, ...]


def _specifier(version: str) -> SpecifierSet:
    if version == LATEST:
        return SpecifierSet()
    return SpecifierSet(f"=={version}.*" if version.count(".") == 1 else f"=={version}")


def _is_in(version: str, releases: str) -> bool:
    return not releases if version == LATEST else SpecifierSet(releases).contains(Version(version), prereleases=True)
