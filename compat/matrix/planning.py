"""From what `matrix.yaml` asks for to cells of exact versions. The index is asked only for what the records lack."""

import os
from itertools import product
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ..changes.releases import minor_of, no_such_release, recorded_releases
from .cells import Cell, Matrix
from .document import error
from .fitting import ImpossiblePair, VersionPreferences, fit
from .index import IndexUnreachable, newest, offered_releases
from .picking import pick
from .project import project_folder, read_project
from .reading import LATEST, CellSpec, VersionSpec, read_spec

MAX_CELLS = 1000


def read_matrix(path: str | os.PathLike[str] = "matrix.yaml") -> Matrix:
    file = Path(path)
    spec, folder = read_spec(file), str(project_folder(file))
    preferences = read_project(Path(folder)).preferences
    cells: dict[str, Cell] = {}
    written: dict[tuple[object, ...], CellSpec] = {}
    for entry in spec.entries:
        versions = (*(tuple(str(each.value) for each in part) for part in (entry.transformers, entry.torch)),)
        first = written.setdefault((*versions, *entry.python, entry.pick, entry.os), entry)
        if first is not entry:
            raise error(entry.node, f"this cell is listed twice, first on line {first.node.start_mark.line + 1}.")
        for cell in _cells(entry, folder, preferences):
            cells[cell.id] = _merged(cells.get(cell.id, cell), cell)
            if len(cells) > MAX_CELLS:
                raise error(entry.node, f"this makes more than {MAX_CELLS} cells. Use pick: changes or pick: minors.")
    return Matrix(folder, spec.install, spec.run, tuple(cells.values()))


def _merged(one: Cell, other: Cell) -> Cell:
    """Ranges may overlap each other, and `latest`."""
    runners = tuple(dict.fromkeys(one.os + other.os))
    return one._replace(why=one.why or other.why, optional=one.optional and other.optional, os=runners)


def _cells(entry: CellSpec, folder: str, preferences: VersionPreferences) -> list[Cell]:
    found = {
        package: [
            release for wanted in getattr(entry, package) for release in _releases(wanted, package, entry, folder)
        ]
        for package in ("transformers", "torch")
    }
    torches: list[Version | None] = [*map(Version, found["torch"])] or [None]
    pythons: list[Version | None] = [*entry.python] or [None]
    axes = (found["transformers"], torches, pythons)
    if len(axes[0]) * len(axes[1]) * len(axes[2]) > MAX_CELLS:
        raise error(entry.node, f"this makes more than {MAX_CELLS} cells. Use pick: changes or pick: minors.")
    cells, problems = [], []
    for transformers, torch, python in product(*axes):
        try:
            cell = fitted_cell(transformers, torch, python, preferences)
        except ImpossiblePair as problem:
            problems.append(problem)
        else:
            cells.append(cell._replace(why=entry.why, optional=entry.optional, os=entry.os))
    # Two ranges also give pairs that nobody asked for. Any other impossible pair is a mistake.
    crosses = all(
        any(isinstance(each.value, SpecifierSet) for each in part) for part in (entry.transformers, entry.torch)
    )
    if problems and not (crosses and cells):
        raise error(entry.node, str(problems[0]))
    return cells


def fitted_cell(
    transformers: str, torch: Version | None, python: Version | None, preferences: VersionPreferences
) -> Cell:
    """A git ref is taken to need what the last recorded release needs."""
    release = Version(transformers) if transformers[0].isdigit() else recorded_releases("transformers")[-1]
    own_torch, own_python = fit([release], torch, python, preferences)
    return Cell(transformers, str(own_torch), str(own_python))


def _releases(wanted: VersionSpec, package: str, entry: CellSpec, folder: str) -> list[str]:
    try:
        if isinstance(wanted.value, SpecifierSet):
            found = releases_in(wanted.value, package, folder)
            if not found:
                known = recorded_releases(package)
                raise error(wanted.node, f"no release of {package} from {known[0]} to {known[-1]} is {wanted.value}.")
            return list(map(str, pick(found, entry.pick, package)))
        if isinstance(wanted.value, str):
            return [str(offered_releases(package, folder)[-1]) if wanted.value == LATEST else wanted.value]
        release = one_release(wanted.value, package, folder)
    except IndexUnreachable as problem:
        raise IndexUnreachable(str(error(wanted.node, str(problem)))) from problem
    if release is None:
        raise error(wanted.node, no_such_release(package, wanted.value, recorded_releases(package)))
    return [str(release)]


def releases_in(specifier: SpecifierSet, package: str, folder: str) -> list[Version]:
    recorded = recorded_releases(package)
    last = recorded[-1]
    caps = [clause for clause in specifier if clause.operator in ("<", "<=", "~=", "==")]
    is_closed = any(
        not clause.contains(f"{minor_of(last)}.{last.micro + 1}") and _starts_by(clause.version, last)
        for clause in caps
    )
    return list(specifier.filter(recorded if is_closed else offered_releases(package, folder)))


def _starts_by(version: str, last: Version) -> bool:
    return Version(version.rstrip(".*")) <= last


def one_release(version: Version, package: str, folder: str) -> Version | None:
    """A minor stands for its last patch."""
    recorded = recorded_releases(package)
    is_minor = len(version.release) == 2
    known = [each for each in recorded if (minor_of(each) == minor_of(version) if is_minor else each == version)]
    last_known = known[-1] if known else None
    # Only the newest minor is likely to get another patch.
    if version < recorded[0] or (known and not (is_minor and last_known == recorded[-1])):
        return last_known
    try:
        return newest(package, f"=={version}.*" if is_minor else f">={version},<={version}", folder) or last_known
    except IndexUnreachable:
        if version > recorded[-1]:
            raise
        return last_known  # offline, the records decide for the releases that they cover
