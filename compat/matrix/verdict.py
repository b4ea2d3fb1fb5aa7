"""What a run shows: the drifts, and the releases that its passing cells support."""

from itertools import groupby
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ..changes.releases import minor_of, recorded_releases
from .drift import Drift, compare
from .results import CellResult, Status


class Verdict(NamedTuple):
    results: list[CellResult]
    drifts: list[Drift]
    compared: int
    specifier: str | None
    """Of transformers; None if no release passed."""
    untried: list[Version]
    """The releases in the specifier that had no cell."""

    @property
    def ok(self) -> bool:
        return not any(result.fails_the_run for result in self.results)


def judge(results: list[CellResult]) -> Verdict:
    comparison = compare(results)
    drifted = {result.folder for result in comparison.outliers}
    results = [
        result._replace(status=Status.DRIFTED)
        if result.folder in drifted and result.status is Status.PASSED
        else result
        for result in results
    ]
    released = [result for result in results if not result.cell.is_git]
    failed = {result.cell.release() for result in released if result.status is not Status.PASSED}
    passed = sorted({result.cell.release() for result in released} - failed)
    if not passed:
        return Verdict(results, comparison.drifts, comparison.compared, None, [])
    specifier = _specifier(passed, failed)
    untried = [each for each in SpecifierSet(specifier).filter(recorded_releases("transformers")) if each not in passed]
    return Verdict(results, comparison.drifts, comparison.compared, specifier, untried)


def _specifier(passed: list[Version], failed: set[Version]) -> str:
    if len(passed) == 1:
        return f"=={passed[0]}"
    # A failure excludes its whole minor, unless another patch of that passed.
    passed_minors = set(map(minor_of, passed))
    inside = sorted(release for release in failed if passed[0] < release < passed[-1])
    excluded = (
        f"!={release}" if minor_of(release) in passed_minors else f"!={minor_of(release)}.*" for release in inside
    )
    return ",".join([f">={passed[0]}", f"<={passed[-1]}", *dict.fromkeys(excluded)])


def as_runs(releases: list[Version]) -> str:
    """Such as "4.47.0 to 4.53.3, 4.55.0"."""
    wanted = set(releases)
    runs = [list(run) for is_in, run in groupby(recorded_releases("transformers"), wanted.__contains__) if is_in]
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
