"""`compat matrix bisect`."""

import math
import shlex
import sys
from argparse import Namespace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ..changes.releases import no_such_release, recorded_releases
from ..errors import InputError
from ..matrix.bisecting import Boundary, bisect, torch_cells, transformers_cells
from ..matrix.cells import Cell, Matrix
from ..matrix.index import offered_releases
from ..matrix.planning import one_release, releases_in
from ..matrix.project import project_folder, read_project
from ..matrix.reading import read_spec
from ..matrix.results import CellResult
from ..matrix.running import run_matrix
from .changes import report


def run(arguments: Namespace) -> int:
    package, matrix = arguments.package, _project(arguments)
    if getattr(arguments, package):
        raise InputError(f"--{package} holds {package} still, but that is what is bisected.")
    good, bad = (_release(text, package, matrix.folder) for text in (arguments.good, arguments.bad))
    if good == bad:
        raise InputError(f"--good and --bad are both {package} {good}.")
    between = releases_in(SpecifierSet(f">={min(good, bad)},<={max(good, bad)}"), package, matrix.folder)
    releases = sorted({good, bad, *between}, reverse=good > bad)
    other = "torch" if package == "transformers" else "transformers"
    held = _release(getattr(arguments, other), other, matrix.folder) if getattr(arguments, other) else None
    if package == "torch":
        cells = torch_cells(releases, held)
    else:
        cells = transformers_cells(releases, held, read_project(Path(matrix.folder)).preferences)
    installs = 2 + math.ceil(math.log2(len(cells) - 1))
    print(f"{len(cells)} releases, so about {installs} installs.", file=sys.stderr)

    def try_cell(cell: Cell) -> CellResult:
        print(f"{cell.id}: ", end="", file=sys.stderr, flush=True)
        (result,) = run_matrix(matrix._replace(cells=(cell,)), Path(matrix.folder, ".nox", "bisect"), 1, lambda _: None)
        print(f"{result.status.value} in {result.seconds:.0f} s", file=sys.stderr)
        return result

    _print_boundary(bisect(cells, package, try_cell), package)
    return 0


def _project(arguments: Namespace) -> Matrix:
    file = Path(arguments.file or "matrix.yaml")
    if arguments.file or file.is_file():
        spec = read_spec(file)
        install, command = spec.install, spec.run
    else:
        install, command = tuple(word for item in read_project(Path()).install for word in shlex.split(item)), ()
    if not (arguments.rest or command):
        raise InputError("Give the command to try after --, such as: -- pytest tests")
    chosen = tuple(arguments.install or install)
    return Matrix(str(project_folder(file)), chosen, tuple(arguments.rest or command), ())


def _release(text: str, package: str, folder: str) -> Version:
    if text.lower() == "latest":
        return offered_releases(package, folder)[-1]
    try:
        version = Version(text)
    except InvalidVersion:
        raise InputError(f"{text!r} is not a release of {package}.") from None
    found = one_release(version, package, folder)
    if found is None:
        raise InputError(no_such_release(package, version, recorded_releases(package)))
    return found


def _print_boundary(boundary: Boundary, package: str) -> None:
    good, bad = boundary.good.cell, boundary.bad.cell
    is_forward = good.release(package) < bad.release(package)
    print(f"{'First' if is_forward else 'Last'} bad release: {getattr(bad, package)}")
    print(f"{'Last' if is_forward else 'First'} good release: {getattr(good, package)}")
    if boundary.skipped:
        names = ", ".join(getattr(cell, package) for cell in boundary.skipped)
        print(f"These lie in between and could not be tried, so the change may be in one of them: {names}")
    for name in ("torch", "python"):
        if name != package and getattr(good, name) != getattr(bad, name):
            print(f"No one {name} fits both, so it went from {getattr(good, name)} to {getattr(bad, name)} as well.")
    print(f"Log: {boundary.bad.log}\n")
    earlier, later = sorted((good.release(package), bad.release(package)))
    print(report(earlier, later, package))
