"""The torch and the Python that go with a release of transformers."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.version import Version

from ..changes.releases import recorded_releases
from ..errors import InputError
from .cells import is_in

NEWEST_PYTHON = Version("3.15")
_PYTHONS = tuple(Version(f"3.{minor}") for minor in range(NEWEST_PYTHON.minor, 7, -1))

# In each table a row holds from its release until the next row's.
# The Pythons that a release and its `tokenizers` have wheels for.
_PYTHONS_OF_TRANSFORMERS = {
    "0": "==3.8.*",
    "4.0": ">=3.8,<3.10",
    "4.16": ">=3.8,<3.11",
    "4.23": ">=3.8,<3.12",
    "4.34": ">=3.8,<3.13",
    "4.45": ">=3.8,<3.14",
    "4.47": ">=3.9",
    "5.0": ">=3.10",
    "5.21": ">=3.11",
}
_PYTHONS_OF_TORCH = {
    "0": "==3.8.*",
    "1.7.1": ">=3.8,<3.10",
    "1.11": ">=3.8,<3.11",
    "1.13": ">=3.8,<3.12",
    "2.2": ">=3.8,<3.13",
    "2.5": ">=3.9,<3.14",
    "2.9": ">=3.10,<3.15",
    "2.15": ">=3.11",
}
# The oldest torch that a release can be imported with, and the oldest that it declares.
_TORCH_NEEDED = {"0": "1.4", "4.51": "2.1", "4.56": "2.2", "5.1": "2.4", "5.15": "2.5", "5.20": "2.6"}
_TORCH_DECLARED = {"0": "1.4", "4.23": "1.7", "4.28": "1.9", "4.33": "1.10", "4.37": "1.11", "4.48": "2.0"}
# The torch on which all of a release imports. 3.5 and 4.0 need a constant that torch 1.8 removed. Until 5.23, DeBERTa
# and other models need `torch.jit.script`, which 2.16 removed.
_TORCH_IMPORTED_WITH = {"0": "<2.16", "3.5": "<1.8", "4.1": "<2.16", "5.23": ""}


class VersionPreferences(NamedTuple):
    """The project's own ranges, which apply where a cell leaves the choice open and some version in them fits."""

    torch: str = ""
    python: str = ""


class ImpossiblePair(InputError):
    """These versions cannot be installed together."""


def fit(
    releases: Iterable[Version],
    torch: Version | None = None,
    python: Version | None = None,
    preferences: VersionPreferences | None = None,
) -> tuple[Version, Version]:
    """The newest torch, and the newest Python for it, that fit all these releases of transformers."""
    releases, preferences = list(releases), preferences or VersionPreferences()
    for kept in (preferences, VersionPreferences(python=preferences.python), VersionPreferences()):
        for own_torch, own_python in pairs(releases, torch, python):
            if (torch or is_in(own_torch, kept.torch)) and (python or admits_python(kept.python, own_python)):
                return own_torch, own_python
    raise ImpossiblePair(_why_not(releases[-1], torch, python))


def pairs(
    releases: list[Version], torch: Version | None, python: Version | None, declared: bool = False
) -> Iterator[tuple[Version, Version]]:
    """Those that fit, the best first. A given torch may be older than a release declares, unless `declared`."""
    tables = (_TORCH_NEEDED,) if torch and not declared else (_TORCH_NEEDED, _TORCH_DECLARED)
    floor = max(Version(_row(table, release)) for release in releases for table in tables)
    ranges = {_row(_PYTHONS_OF_TRANSFORMERS, release) for release in releases}
    pythons = [each for each in ([python] if python else _PYTHONS) if all(is_in(each, known) for known in ranges)]
    builds = [each for each in ([torch] if torch else reversed(recorded_releases("torch"))) if each >= floor]
    caps = ",".join({_row(_TORCH_IMPORTED_WITH, release) for release in releases})
    for build in sorted(builds, key=lambda build: not is_in(build, caps)):
        yield from ((build, each) for each in pythons if is_in(each, _row(_PYTHONS_OF_TORCH, build)))


def admits_python(specifier: str, python: Version) -> bool:
    """A minor stands for a late patch of it, so that `>=3.10.2` admits 3.10."""
    return is_in(python if len(python.release) > 2 else Version(f"{python}.99"), specifier) or is_in(python, specifier)


def _row(table: dict[str, str], release: Version) -> str:
    return [value for first, value in table.items() if Version(first) <= Version(release.base_version)][-1]


def _why_not(release: Version, torch: Version | None, python: Version | None) -> str:
    own, floor = _row(_PYTHONS_OF_TRANSFORMERS, release), _row(_TORCH_NEEDED, release)
    if python and not is_in(python, own):
        reason = f"transformers {release} needs Python {own}, not {python}"
    elif torch and torch < Version(floor):
        reason = f"transformers {release} needs torch {floor} or later, not {torch}"
    elif torch:
        other = f"not {python}" if python else f"but transformers {release} needs {own}"
        reason = f"torch {torch} needs Python {_row(_PYTHONS_OF_TORCH, torch)}, {other}"
    else:
        reason = f"no torch has wheels for Python {python} and fits transformers {release}"
    options = [pair for kept in ((torch, None), (None, python), (None, None)) for pair in pairs([release], *kept)]
    return f"{reason}. Try torch: {options[0][0]} with python: {options[0][1]}, or leave both out."
