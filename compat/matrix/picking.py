"""Which releases of a range get a cell."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from packaging.version import Version

from ..changes.records import CHANGES
from ..changes.releases import minor_of, recorded_releases

PICKS = ("ends", "changes", "minors", "all")
_SILENT_WEIGHT = 3


def pick(releases: Sequence[Version], how: str, package: str) -> list[Version]:
    """`releases` are in order, and so is the result."""
    if how == "changes":
        return _across_changes(releases, package)
    return list({"ends": _ends(releases), "minors": _minors(releases), "all": releases}[how])


def _ends(releases: Sequence[Version]) -> list[Version]:
    return sorted({releases[0], releases[-1]})


def _minors(releases: Sequence[Version]) -> list[Version]:
    return list({minor_of(release): release for release in releases}.values())


def _across_changes(releases: Sequence[Version], package: str) -> list[Version]:
    """The fewest on each side of every change; then, up to a third of the minors, those that separate most."""
    minors = _minors(releases)
    sides: list[Sequence[Version]] = []
    edges: list[tuple[Version, int]] = []
    for change in (change for change in CHANGES.values() if change.package == package):
        own = [Version(edge) for edge in (change.since, change.until) if edge]
        cuts = [*(bisect_left(releases, edge) for edge in (Version(change.first), *own)), len(releases)]
        sides += [releases[start:end] for start, end in pairwise(cuts) if start < end]
        edges += [(edge, _SILENT_WEIGHT if change.silent else 1) for edge in own]
    # The records say nothing of later releases, so each of their minors may hold a change.
    chosen = {*_ends(releases), *(release for release in minors if release > recorded_releases(package)[-1])}
    for side in sorted(sides, key=lambda side: side[-1]):
        if chosen.isdisjoint(side):
            chosen.add(side[-1])

    def separated(release: Version) -> int:
        below = max(other for other in chosen if other < release)
        above = min(other for other in chosen if other > release)
        weights = [
            sum(weight for edge, weight in edges if a < edge <= b) for a, b in ((below, release), (release, above))
        ]
        return weights[0] * weights[1]

    while len(chosen) < len(minors) // 3:
        best = max((release for release in minors if release not in chosen), key=separated)
        if not separated(best):
            break
        chosen.add(best)
    return sorted(chosen)
