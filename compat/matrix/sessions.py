"""One nox session for each cell."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

import nox

from ..errors import CompatError
from .cell_session import run_cell
from .cells import Cell, Matrix
from .interpreters import find_python
from .planning import read_matrix
from .results import Status, load_result
lazy from .reports import print_report
lazy from .verdict import judge

# Set by the first nox, and seen by the children of `nox -j`: results from before then are another run's.
_STARTED = "COMPAT_MATRIX_STARTED"


def add_sessions(path: str | os.PathLike[str] = "matrix.yaml", *, tag: str | None = None) -> None:
    """Add a nox session for each cell, and one that compares the cells. Call this in a noxfile.

    If the file cannot be read, one session fails with the reason, so the noxfile's other sessions still work.

    Args:
        path: The matrix file.
        tag: Make the sessions a set apart, which runs only with `nox -t TAG`. By default each is tagged "matrix" and
            with its release.
    """
    name = tag or "matrix"
    try:
        matrix = read_matrix(path)
    except CompatError as problem:
        message = str(problem)
        # The noxfile's other sessions still work.
        nox.session(name=name, python=False, tags=[name], default=not tag)(lambda session: session.error(message))
        return
    started = float(os.environ.setdefault(_STARTED, str(time.time())))
    output = Path(".nox", name).resolve()
    pythons = {cell.python: find_python(cell.python) for cell in matrix.cells}
    register_cells(matrix, output, pythons, tag)

    @nox.session(name=f"{name}-summary", python=False, tags=[name], default=not tag, allow_parallel=False)
    def summary(session: nox.Session) -> None:
        """Compare the cells that just ran, and say which releases they support."""
        results = [load_result(output / cell.id) for cell in matrix.cells]
        verdict = judge([each for each in results if each and each.log.stat().st_mtime >= started - 1])
        print_report(verdict)
        if any(result.status is Status.DRIFTED and result.fails_the_run for result in verdict.results):
            session.error("Values drift between the cells.")


def register_cells(
    matrix: Matrix, output: Path, pythons: Mapping[str, str | None], tag: str | None = None, logs: bool = False
) -> None:
    for cell in matrix.cells:
        _register(matrix, cell, output / cell.id, pythons[cell.python], tag, logs)


def _register(matrix: Matrix, cell: Cell, folder: Path, python: str | None, tag: str | None, logs: bool) -> None:
    def run(session: nox.Session) -> None:
        result = run_cell(session, matrix, cell, folder, python is not None, logs)
        message = f"{result.status.value}: {result.note} (see {result.log})"
        if result.status in (Status.FAILED, Status.NOT_INSTALLED):
            if cell.optional:
                session.skip(f"this optional cell failed; {message}")
            session.error(message)

    run.__doc__ = cell.why or None
    nox.session(
        name=f"{tag}-{cell.id}" if tag else cell.id,
        default=not tag,
        # Left to nox, a missing interpreter would be a skip, which passes.
        python=python or False,
        venv_backend="uv" if python else None,
        tags=[tag] if tag else ["matrix", *dict.fromkeys((cell.transformers, cell.minor))],
        allow_parallel=True,
    )(run)
