"""The records, one module for each topic."""

from __future__ import annotations

from packaging.version import Version

from ..record import Change
from . import caches, faults, generation, imports, loading, models, tokenizers, torch, training

TOPICS = {
    "Caches": caches.RECORDS,
    "Models, layers and masks": models.RECORDS,
    "Generation": generation.RECORDS,
    "Configs and checkpoints": loading.RECORDS,
    "Tokenizers": tokenizers.RECORDS,
    "Training": training.RECORDS,
    "Imports": imports.RECORDS,
    "Faults of some releases": faults.RECORDS,
    "torch": torch.RECORDS,
}
CHANGES = {change.id: change for records in TOPICS.values() for change in records}


def changes_between(one: Version, other: Version, package: str = "transformers") -> list[Change]:
    """Those by which the two releases differ: the silent ones first, then by release."""
    found = [
        change
        for change in CHANGES.values()
        if change.package == package and change.holds_on(one) != change.holds_on(other)
    ]
    return sorted(found, key=lambda change: (not change.silent, Version(change.since)))
