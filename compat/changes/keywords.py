"""The spellings of renamed keywords, gathered from the records."""

from __future__ import annotations

from typing import Iterable

from .records import CHANGES


def _grouped(renames: Iterable[tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """Each spelling with all of its keyword's, newest first. Renames that share a spelling are of one keyword."""
    groups: dict[str, tuple[str, ...]] = {}
    for names in renames:
        known = [name for spelling in names for name in groups.get(spelling, ())]
        is_newer = names[0] not in known
        merged = tuple(dict.fromkeys([*names, *known] if is_newer else [*known, *names]))
        groups.update(dict.fromkeys(merged, merged))
    return groups


_RENAMES = [names for change in CHANGES.values() for names in change.keywords]
# The spellings that `compat.call` exchanges for one another.
INTERCHANGEABLE = _grouped(_RENAMES)
_ALL = _grouped([*_RENAMES, *(names for change in CHANGES.values() for names in change.family_keywords)])


def spellings(keyword: str) -> tuple[str, ...]:
    """Every spelling that the keyword has had, newest first."""
    return _ALL[keyword]


def old_spellings(record: str) -> tuple[str, ...]:
    """The spellings that this one change replaced."""
    change = CHANGES[record]
    return tuple(name for names in (*change.keywords, *change.family_keywords) for name in names[1:])
