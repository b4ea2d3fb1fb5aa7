"""One nox session for each cell."""

from __future__ import annotations

import json
import os
from functools import lru_cache
from pathlib import Path

import nox
from nox.command import CommandFailed
from python_discovery import get_interpreter

from .cells import LATEST, Cell, Matrix
from .reading import read_matrix

_PRINT_VERSIONS = (
    "import json, platform; from importlib.metadata import version as of; "
    "print(json.dumps(dict(python=platform.python_version(), torch=of('torch'), transformers=of('transformers'))))"
)


def add_sessions(path: str | os.PathLike[str] = "matrix.yaml", *, tag: str | None = None) -> None:
    """Call this in a noxfile. Each session is tagged "matrix" and with its release; `nox -j` runs them in parallel.

    With `tag`, the sessions are a set apart, which runs only when that tag is asked for.
    """
    matrix = read_matrix(path)
    for cell in matrix.cells:
        _add_session(matrix, cell, tag)


def _add_session(matrix: Matrix, cell: Cell, tag: str | None) -> None:
    python = _find_python(cell.python)

    def run(session: nox.Session) -> None:
        # Left to nox, this would be a skip, which passes.
        if python is None:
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
        name=f"{tag}-{cell.transformers}" if tag else cell.id,
        default=not tag,
        python=python or False,
        venv_backend="uv" if python else None,
        tags=[tag] if tag else ["matrix", cell.transformers],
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
def _find_python(version: str) -> str | None:
    environment = dict(os.environ)
    if "PYENV_ROOT" in environment:  # pyenv's shims work only for the versions that are named here
        installed = Path(environment["PYENV_ROOT"], "versions").glob(f"{version}*")
        environment["PYENV_VERSION"] = ":".join(folder.name for folder in installed)
    found = get_interpreter(version, env=environment)
    return None if found is None else found.executable
