"""The work of one cell's nox session: install, check, run, and record the result."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import nox
from nox.command import CommandFailed
from uv import find_uv_bin

from .cells import Cell, Matrix
from .imported import imported_from_elsewhere, recording_variables
from .installing import attempts, installed_versions
from .results import CellResult, Status

_IMPORTS = "import torch, transformers.modeling_utils; assert transformers.is_torch_available(), 'torch is too old'"


class NotInstalled(Exception):
    """The cell's environment could not be made, or the command did not run in it."""


def run_cell(
    session: nox.Session, matrix: Matrix, cell: Cell, folder: Path, has_python: bool, logs: bool
) -> CellResult:
    """With `logs`, what the commands print goes to the cell's log and not to the console."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    started = time.monotonic()
    result = CellResult(cell, Status.INSTALLING, folder, process_group=getattr(os, "getpgrp", lambda: None)()).save()
    with ExitStack() as stack:
        log = stack.enter_context(result.log.open("a", encoding="utf-8"))
        stack.enter_context(session.chdir(matrix.folder))
        try:
            if not has_python:
                raise NotInstalled(f"Python {cell.python} was not found. Get it with: uv python install {cell.python}")
            result = _install(session, matrix, result, log)
            result = _run(session, matrix, result._replace(status=Status.RUNNING).save(), log if logs else None)
        except NotInstalled as problem:
            print(problem, file=log)
            result = result._replace(status=Status.NOT_INSTALLED, note=str(problem))
    return result._replace(seconds=time.monotonic() - started, process_group=None).save()


def _install(session: nox.Session, matrix: Matrix, result: CellResult, log: IO[str]) -> CellResult:
    environment = Path(session.virtualenv.location)
    # It stays if the install is cut short, so that `nox -r` does not trust what is there.
    unfinished = environment / "compat-is-installing"
    repair = ["--reinstall"] if unfinished.exists() else []
    unfinished.touch()
    for arguments, overridden in attempts(matrix, result.cell, result.folder):
        start = result.log.stat().st_size
        command = [find_uv_bin(), "pip", "install", "--color=never", f"--python={environment}", *repair, *arguments]
        try:
            ran = session.run_install(*command, external=True, stdout=log, stderr=log)
            break
        except CommandFailed:
            printed = result.log.read_bytes()[start:].decode(errors="replace")
            if "No solution found" not in printed or "torch" in overridden:
                raise NotInstalled(_error_summary(printed)) from None
    if ran is None and repair:  # `nox -R` leaves installs out
        raise NotInstalled("An earlier install was cut short. Run it again without -R.")
    if shutil.which("pytest") and not shutil.which("pytest", path=session.bin):
        # A script that calls pytest would get the outer one. If this install fails, the check after the run shows that.
        with suppress(CommandFailed):
            session.run_install(*command, "pytest", external=True, stdout=log, stderr=log)
    unfinished.unlink()
    installed = installed_versions(environment)
    mismatches = result.cell.mismatches(installed)
    if mismatches:
        raise NotInstalled(f"The cell does not hold its versions: {'; '.join(mismatches)}.")
    note = f"beyond a declared range of {overridden[-1]}" if overridden else ""
    return result._replace(installed=installed, note=note)


def _run(session: nox.Session, matrix: Matrix, result: CellResult, log: IO[str] | None) -> CellResult:
    output: dict[str, Any] = {"stdout": log, "stderr": log} if log else {}
    variables = {
        "COMPAT_MATRIX_VALUES": str(result.values),  # for same_everywhere
        "UV_NO_SYNC": "1",  # or `uv run` would replace the cell's versions with those of a lock file
        **recording_variables(result.folder / "imports"),
    }
    try:
        ran = session.run(*matrix.run, *session.posargs, env=variables, external=True, **output)
    except CommandFailed as failure:
        _check_versions_seen(session, result)
        _check_imports(session)
        code = failure.return_code
        reason = f"exit code {code}" if code else failure.reason
        return result._replace(
            status=Status.FAILED, exit_code=code, note="; ".join(filter(None, (reason, result.note)))
        )
    _check_versions_seen(session, result)
    return result._replace(status=Status.NOT_RUN if ran is None else Status.PASSED, exit_code=0)


def _check_versions_seen(session: nox.Session, result: CellResult) -> None:
    environment = Path(session.virtualenv.location)
    mismatches = result.cell.mismatches(installed_versions(environment))
    if mismatches:
        raise NotInstalled(f"The command replaced the cell's versions: {'; '.join(mismatches)}.")
    other = imported_from_elsewhere(result.folder / "imports", environment)
    if other:
        raise NotInstalled(f"The command imported {other}, not the cell's own. Let it use the `python` on PATH.")


def _check_imports(session: nox.Session) -> None:
    """Only after a failure, because it takes seconds."""
    python = shutil.which("python", path=session.bin) or "python"
    done = subprocess.run([python, "-c", _IMPORTS], capture_output=True, text=True, errors="replace", cwd=session.bin)
    if done.returncode:
        raise NotInstalled(f"transformers and torch do not import together: {done.stderr.strip().splitlines()[-1]}")


def _error_summary(printed: str) -> str:
    text = " ".join(printed[max(printed.find("error:"), 0) :].split())
    return text[:300] + "..." * (len(text) > 300)
