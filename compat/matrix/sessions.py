"""One nox session for each cell."""

from __future__ import annotations

import json
import os
from functools import lru_cache

import nox
from nox.command import CommandFailed
from python_discovery import get_interpreter

from .cells import LATEST, Cell, Matrix
from .reading import read_matrix

_PRINT_VERSIONS = (
    "import json, platform; from importlib.metadata import version as of; "
    "print(json.dumps(dict(python=platform.python_version(), torch=of('torch'), transformers=of('transformers'))))"
)


def add_sessions(path: str | os.PathLike[str] = "matrix.yaml") -> None:
    """Call this in a noxfile. Each session is tagged "matrix" and with its release; `nox -j` runs them in parallel."""
    matrix = read_matrix(path)
    for cell in matrix.cells:
        _add_session(matrix, cell)


def _add_session(matrix: Matrix, cell: Cell) -> None:
    has_python = _has_python(cell.python)

    def run(session: nox.Session) -> None:
        # Left to nox, this would be a skip, which passes.
        if not has_python:
            session.error(f"Python {cell.python} was not found. Get it with: uv python install {cell.python}")
        try:
            _install(session, matrix, cell)
            session.run(*matrix.run, *session.posargs)
        except CommandFailed as failure:
            if not cell.optional:
                raise
            session.skip(f"this optional cell failed: {failure.reason}")

    run.__doc__ = cell.why or None
    nox.session(
        name=cell.id,
        python=cell.python if has_python else False,
        venv_backend="uv" if has_python else None,
        tags=["matrix", cell.transformers],
        allow_parallel=True,
    )(run)


def _install(session: nox.Session, matrix: Matrix, cell: Cell) -> None:
    # One resolution for everything, so that the project's requirements cannot replace the cell's versions.
    upgrades = [f"--upgrade-package={name}" for name in cell.specifiers() if getattr(cell, name) == LATEST]
    session.install(*upgrades, *cell.requirements(), *matrix.install)
    printed = session.run("python", "-c", _PRINT_VERSIONS, silent=True, log=False, stderr=None)
    mismatches = cell.mismatches(json.loads(printed)) if printed else []
    if mismatches:
        session.error(f"The cell does not hold its versions: {'; '.join(mismatches)}.")


@lru_cache(maxsize=None)
def _has_python(version: str) -> bool:
    return get_interpreter(version) is not None
