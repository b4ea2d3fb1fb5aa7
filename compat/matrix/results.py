"""What became of a cell, and the folder in which that is kept."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from .cells import Cell


class Status(StrEnum):
    INSTALLING = "installing"
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "tests failed"
    DRIFTED = "drifted"
    NOT_INSTALLED = "could not install"
    NOT_RUN = "not run"

    @property
    def is_final(self) -> bool:
        return self not in (Status.INSTALLING, Status.RUNNING)


class CellResult(NamedTuple):
    cell: Cell
    status: Status
    folder: Path
    seconds: float = 0.0
    note: str = ""
    exit_code: int | None = None
    installed: dict[str, str] | None = None
    process_group: int | None = None
    """While it runs."""

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def values(self) -> Path:
        """Where `same_everywhere` writes."""
        return self.folder / "values"

    @property
    def fails_the_run(self) -> bool:
        return self.status is not Status.PASSED and not self.cell.optional

    def save(self) -> CellResult:
        record = {**self._asdict(), "cell": self.cell._asdict(), "folder": None}
        unfinished = self.folder / "result.tmp"
        unfinished.write_text(json.dumps(record), encoding="utf-8")
        unfinished.replace(self.folder / "result.json")
        return self


def load_result(folder: Path) -> CellResult | None:
    file = folder / "result.json"
    if not file.is_file():
        return None
    record = json.loads(file.read_bytes())
    return CellResult(
        **{**record, "cell": as_cell(record["cell"]), "status": Status(record["status"]), "folder": folder}
    )


def as_cell(record: dict[str, Any]) -> Cell:
    return Cell(**{**record, "os": tuple(record["os"])})
