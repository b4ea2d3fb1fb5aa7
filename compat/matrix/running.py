"""Running cells through nox, from outside it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .cells import Cell, Matrix
from .interpreters import find_python
from .results import CellResult, Status, as_cell, load_result
lazy from .sessions import register_cells

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 5
_ROOT = Path(__file__).parents[__name__.count(".")]
_NOXFILE = "import sys; sys.path.append({root!r})\nimport {module} as running; running.register_plan({plan!r})\n"


def run_matrix(matrix: Matrix, output: Path, jobs: int, watch: Callable[[CellResult], None]) -> list[CellResult]:
    """`watch` is told each time that a cell moves on. Environments are made anew, and removed afterwards."""
    output = output.resolve()
    folders = [output / cell.id for cell in matrix.cells]
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    # Beside the project, which usually shares a disk with uv's cache, so that files are linked and not copied.
    nox_folder = Path(matrix.folder, ".nox")
    nox_folder.mkdir(exist_ok=True)
    if not (nox_folder / ".gitignore").exists():
        (nox_folder / ".gitignore").write_text("*\n")
    seen: dict[Path, CellResult] = {}

    def look() -> None:
        for folder in folders:
            known = seen.get(folder)
            result = known if known and known.status.is_final else load_result(folder)
            if result and (not known or known.status is not result.status):
                seen[folder] = result
                watch(result)

    with tempfile.TemporaryDirectory(prefix="run-", dir=nox_folder) as scratch, _stopping_like_ctrl_c():
        log = Path(scratch, "nox.txt")
        process = _start(matrix, output, jobs, Path(scratch), log)
        try:
            while process.poll() is None:
                look()
                time.sleep(_POLL_SECONDS)
        finally:
            _stop(process, folders)
        look()
        printed = log.read_text(encoding="utf-8", errors="replace")
    return [
        _finished(seen.get(folder), cell, folder, printed) for cell, folder in zip(matrix.cells, folders, strict=True)
    ]


def _start(matrix: Matrix, output: Path, jobs: int, scratch: Path, log: Path) -> subprocess.Popen[bytes]:
    plan = {
        "matrix": {**matrix._asdict(), "cells": [cell._asdict() for cell in matrix.cells]},
        "output": str(output),
        "pythons": {cell.python: find_python(cell.python) for cell in matrix.cells},
    }
    (scratch / "plan.json").write_text(json.dumps(plan), encoding="utf-8")
    noxfile = scratch / "noxfile.py"
    noxfile.write_text(_NOXFILE.format(root=str(_ROOT), module=__name__, plan=str(scratch / "plan.json")), "utf-8")
    options = ["-f", str(noxfile), "--envdir", str(scratch), "-j", str(jobs), "--non-interactive", "--no-color"]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("NOX")}
    with log.open("wb") as stream:
        return subprocess.Popen(
            [sys.executable, "-m", "nox", *options],
            cwd=scratch,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        )


def register_plan(file: str) -> None:
    """This runs inside nox."""
    # A shell that starts a command in the background has it ignore this signal, by which nox is asked to stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    plan = json.loads(Path(file).read_bytes())
    fields = plan["matrix"]
    matrix = Matrix(
        fields["folder"], tuple(fields["install"]), tuple(fields["run"]), tuple(map(as_cell, fields["cells"]))
    )
    register_cells(matrix, Path(plan["output"]), plan["pythons"], logs=True)


def _finished(result: CellResult | None, cell: Cell, folder: Path, printed: str) -> CellResult:
    """A session that never began could not get its environment. One that never ended was killed."""
    if result and result.status.is_final:
        return result
    folder.mkdir(parents=True, exist_ok=True)
    status = Status.FAILED if result and result.status is Status.RUNNING else Status.NOT_INSTALLED
    result = CellResult(cell, status, folder, note="nox ended before the cell did")
    with result.log.open("a", encoding="utf-8") as log:
        log.write(printed)
    return result.save()


@contextmanager
def _stopping_like_ctrl_c() -> Iterator[None]:
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.getsignal(number) for number in numbers if signal.getsignal(number) is signal.SIG_DFL}
    for number in before:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _stop(process: subprocess.Popen[bytes], folders: list[Path]) -> None:
    """nox is asked first. What then remains, such as a test that ignores signals, is killed."""
    if process.poll() is not None:
        return
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        return
    os.killpg(process.pid, signal.SIGINT)
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        process.wait(_GRACE_SECONDS)
    groups = [result.process_group for result in map(load_result, folders) if result]
    for group in filter(None, {process.pid, *groups}):
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)
    process.wait()
