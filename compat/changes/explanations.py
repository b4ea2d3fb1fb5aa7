"""Why a release lacks a name, in words."""

from __future__ import annotations

import difflib

from packaging.version import Version

from .names import every_place, lineage, places_of
from .releases import recorded_releases, short
from .successors import advice, unlisted_advice


def why_absent(name: str, release: Version, module: str = "") -> str:
    places = (lineage(name, module) if module else None) or places_of(name)
    if not places:
        return unlisted_advice(name) or _unknown(name)
    what_to_use = advice(name, [place.module for place in places])
    newest = recorded_releases("transformers")[-1]
    if any(place.holds_on(release) for place in places):
        if release <= newest:
            return f"The wheel of {release} has it, so a package that it needs is missing, or this is a fork."
        return f"It was removed after {newest}. {what_to_use or f'Install transformers<={newest}.'}"
    ended = [place.until for place in places if place.until and place.until <= release]
    coming = [place.since for place in places if place.since > release]
    if not ended:
        return f"It was added in {short(min(coming))}. Install transformers>={short(min(coming))}."
    removal = short(max(ended))
    back = f", and is back in {short(min(coming))}" if coming else ""
    return f"It was removed in {removal}{back}. {what_to_use or f'Install transformers<{removal}.'}"


def _unknown(name: str) -> str:
    nearest = difflib.get_close_matches(name, every_place(), n=1, cutoff=0.8)
    return "No release has such a public name." + (f" Did you mean {nearest[0]!r}?" if nearest else "")
