"""Where each public name of transformers lives in each release, as read from the wheels."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from packaging.version import Version

from .releases import derived


class Place(NamedTuple):
    """A run of releases in which a module has a name. The top level is the module with an empty name."""

    since: Version
    module: str
    until: Version | None

    def holds_on(self, release: Version) -> bool:
        return self.since <= release and (self.until is None or release < self.until)


@lru_cache(maxsize=None)
def every_place() -> dict[str, list[Place]]:
    """For each name, the oldest place first."""
    found = defaultdict(list)
    runs = []
    for module, groups in derived("names").items():
        for spans, names in groups.items():
            for span in spans.split(","):
                since, until = span.split(":")
                runs.append((Place(Version(since), module, Version(until) if until else None), names))
    for place, names in sorted(runs, key=lambda run: run[0][:2]):
        for name in names.split():
            found[name].append(place)
    return dict(found)


def places_of(name: str) -> list[Place]:
    return every_place().get(name, [])


def homes(name: str, release: Version) -> list[str]:
    return [place.module for place in places_of(name) if place.holds_on(release)]


def lineage(name: str, module: str) -> list[Place]:
    """Every place of the object that `module` has called `name`. A name that returns after a gap is another object."""
    places = places_of(name)
    related = [place for place in places if place.module == module]
    for known in related:  # it grows while it is read
        related += [place for place in places if place not in related and _touch(known, place)]
    return related


def _touch(one: Place, other: Place) -> bool:
    return all(a.until is None or b.since <= a.until for a, b in ((one, other), (other, one)))


def ever_had_module(module: str) -> bool:
    return any(known == module or known.startswith(module + ".") for known in derived("names"))


class Move(NamedTuple):
    name: str
    left: list[str]
    homes: list[str]
    """Where the name is in the other release; empty if it is nowhere."""


def moves(source: Version, target: Version) -> list[Move]:
    """The names whose imports work on one release and fail on the other."""
    found = []
    for name in sorted(every_place()):
        after = homes(name, target)
        left = [module for module in homes(name, source) if module not in after]
        if left:
            related = {place.module for module in left for place in lineage(name, module)}
            found.append(Move(name, left, [module for module in after if module in related]))
    return found
