"""Counts, on the installed release, what becomes of the public non-model names that left or moved since 4.30."""

import sys
from collections import Counter

from packaging.version import Version

from compat import versions
from compat._imports.lookup import ABSENT, find
from compat.changes.names import every_place
from compat.changes.successors import NO_SUCCESSOR, advice

START, INSTALLED = Version("4.30"), Version(versions.transformers.base_version)


def outcomes():
    """The outcome for each name that some release from 4.30 has in a module where the installed one does not."""
    release, found = INSTALLED, {}
    for name, places in every_place().items():
        modules = {place.module for place in places}
        present = {place.module for place in places if place.holds_on(release)}
        left = {p.module for p in places if p.until and START < p.until <= release} - present
        if left and modules != {""}:  # what only the top level has ever had belongs to a model
            found[name] = _outcome(name, left, modules)
    return found


def _outcome(name, left, modules):
    try:
        if all(find(name, module) is not ABSENT for module in left):
            return "resolves"
    except (ImportError, NameError):  # without mistral-common, 5.0 to 5.14 raise the second
        return "resolves, once an optional package is installed"
    text = advice(name, modules)
    return {None: "neither", NO_SUCCESSOR: "explained: internal, with no successor"}.get(text, "explained: what to use")


if __name__ == "__main__":
    found = outcomes()
    print(f"{len(found)} names left or moved between {START} and {INSTALLED}:")
    for outcome, count in sorted(Counter(found.values()).items(), reverse=True):
        print(f"{count:6} {outcome}")
    neither = [name for name, outcome in found.items() if outcome == "neither"]
    sys.exit(f"Neither resolved nor explained: {', '.join(neither)}" if neither else 0)
