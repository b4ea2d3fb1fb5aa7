"""Finding the release at which a command starts to fail."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from packaging.version import Version

from ..changes.releases import minor_of, recorded_releases
from ..errors import InputError
from .cells import Cell
from .fitting import ImpossiblePair, VersionPreferences, fit, pairs
from .planning import fitted_cell
from .results import CellResult, Status

_CANNOT_TELL = 125  # as for `git bisect run`


class Boundary(NamedTuple):
    good: CellResult
    bad: CellResult
    skipped: list[Cell]
    """Those in between, which could not be tried."""


def transformers_cells(
    releases: Sequence[Version], torch: Version | None, preferences: VersionPreferences
) -> list[Cell]:
    """One torch and Python for all, if there is such a pair. Otherwise each release gets its own."""
    try:
        held: tuple[Version | None, Version | None] = fit(releases, torch, None, preferences)
    except ImpossiblePair:
        held = (torch, None)
    return [fitted_cell(str(release), *held, preferences) for release in releases]


def torch_cells(releases: Sequence[Version], transformers: Version | None) -> list[Cell]:
    """By default with the newest transformers that fits them all, and with one Python if one does."""

    def pythons(release: Version, torch: Version) -> list[Version]:
        return [python for _, python in pairs([release], torch, None, declared=transformers is None)]

    minors = {minor_of(release): release for release in recorded_releases("transformers")}.values()
    for release in [transformers] if transformers else reversed(minors):
        options = [pythons(release, torch) for torch in releases]
        if all(options):
            shared = [python for python in options[0] if all(python in each for each in options)]
            return [
                Cell(str(release), str(torch), str((shared or own)[0]))
                for torch, own in zip(releases, options, strict=True)
            ]
    if transformers:
        for torch in releases:
            fit([transformers], torch)  # raises, with the reason
    raise InputError(f"No transformers fits both torch {releases[0]} and {releases[-1]}. Choose closer releases.")


def bisect(cells: Sequence[Cell], package: str, run: Callable[[Cell], CellResult]) -> Boundary:
    """The first cell must pass, and the last must fail."""
    good, bad = (_end(run(cell), package, wanted) for cell, wanted in ((cells[0], "good"), (cells[-1], "bad")))
    low, high = 0, len(cells) - 1
    skipped: set[int] = set()
    while candidates := [index for index in range(low + 1, high) if index not in skipped]:
        # What broke one release's install usually breaks its neighbours', so the next try keeps away from them.
        apart = [index for index in candidates if skipped.isdisjoint((index - 1, index + 1))] or candidates
        index = min(apart, key=lambda index: abs(2 * index - low - high))
        result = run(cells[index])
        if _cannot_tell(result):
            skipped.add(index)
        elif result.status is Status.PASSED:
            low, good = index, result
        else:
            high, bad = index, result
    return Boundary(good, bad, list(cells[low + 1 : high]))


def _cannot_tell(result: CellResult) -> bool:
    return result.status is Status.NOT_INSTALLED or result.exit_code == _CANNOT_TELL


def _end(result: CellResult, package: str, wanted: str) -> CellResult:
    name = f"The {wanted} release, {package} {getattr(result.cell, package)},"
    if _cannot_tell(result):
        raise InputError(f"{name} could not be tried: {result.note} See {result.log}")
    if (result.status is Status.PASSED) != (wanted == "good"):
        raise InputError(f"{name} {'fails' if wanted == 'good' else 'passes'}. See {result.log}")
    return result
