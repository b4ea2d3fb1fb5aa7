"""Checking that a cell's command really ran on the cell's transformers and torch."""

import json
import os
from pathlib import Path


def recording_variables(folder: Path) -> dict[str, str]:
    """The environment in which each Python process writes to `folder` what it imported."""
    folder.mkdir()
    path = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"COMPAT_MATRIX_IMPORTS": str(folder), "COMPAT_MATRIX_LINEAGE": "", "PYTHONPATH": os.pathsep.join(path)}


def imported_from_elsewhere(folder: Path, environment: Path) -> str | None:
    """A file that was imported in place of the cell's own.

    What a process starts after importing the cell's own libraries does not count: tests may try other releases.
    """
    records = {file.stem: json.loads(file.read_bytes()) for file in folder.glob("*.json")}
    inside = (environment.absolute(), environment.resolve())
    outside = {
        name: [file for file in record["files"].values() if file and not any(map(Path(file).is_relative_to, inside))]
        for name, record in records.items()
    }
    for name, files in outside.items():
        if files and not any(outside.get(ancestor) == [] for ancestor in records[name]["lineage"]):
            return str(files[0])
    return None
