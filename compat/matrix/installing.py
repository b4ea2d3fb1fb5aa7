"""The arguments with which uv fills a cell."""

import re
import zipfile
from importlib import metadata
from pathlib import Path

from .cells import Cell, Matrix
from .project import read_project

DISTRIBUTION = "transformers-compat"
_ENTRY_POINTS = """[pytest11]
compat.testing.plugin = compat_pytest_plugin
[console_scripts]
compat = compat.cli:main
"""
_PLUGIN_LOADER = "compat_pytest_plugin.py"
_PACKAGE = Path(__file__).parents[1]


def attempts(matrix: Matrix, cell: Cell, folder: Path) -> list[tuple[list[str], tuple[str, ...]]]:
    """Each attempt's arguments, and the packages whose declared ranges it overrides. `folder` takes their files.

    All is resolved at once, so nothing replaces the cell's versions. The ranges are kept at first, because
    they steer the resolver to fitting releases of other packages.
    """
    shared = [*cell.requirements(), *matrix.install, *_runner(matrix), *_own_wheel(matrix, folder)]
    if cell.constraints():
        shared += ["--constraint", _written(folder / "constraints.txt", cell.constraints())]
    declared = read_project(Path(matrix.folder)).requirements
    found: list[tuple[list[str], tuple[str, ...]]] = [(shared, ())]
    for packages in (("transformers",), ("transformers", "torch")):
        extras = {name: ",".join(sorted(declared[name].extras)) for name in packages if name in declared}
        lines = [cell.requirement(name, f"[{extras[name]}]" if extras.get(name) else "") for name in packages]
        found.append(([*shared, "--override", _written(folder / f"override-{len(lines)}.txt", lines)], packages))
    return found


def _written(file: Path, lines: list[str]) -> str:
    file.write_text("\n".join(lines), encoding="utf-8")
    return file.as_uri()  # uv splits a plain path at its spaces


def _runner(matrix: Matrix) -> list[str]:
    return ["pytest"] if matrix.run[:1] == ("pytest",) or matrix.run[1:3] == ("-m", "pytest") else []


def _own_wheel(matrix: Matrix, folder: Path) -> list[str]:
    """The compat that runs the matrix, for its pytest plugin, unless the project brings a `compat` of any kind."""
    project = Path(matrix.folder)
    paths = [re.sub(r"^(-e|--editable)=?|\[.*\]$", "", word) for word in matrix.install]
    roots = [project, project / "src", *(project / path for path in paths if "/" in path or path in (".", ".."))]
    is_named = any(
        re.search(r"transformers[-_]compat\b", word, re.IGNORECASE) and word != DISTRIBUTION for word in matrix.install
    )
    is_vendored = not _PACKAGE.with_name(_PLUGIN_LOADER).is_file()
    if (
        is_named
        or is_vendored
        or any((root / "compat.py").exists() or (root / "compat" / "__init__.py").exists() for root in roots)
    ):
        return []
    try:
        distribution = metadata.distribution(DISTRIBUTION)
        version, description = distribution.version, distribution.read_text("METADATA") or ""
    except metadata.PackageNotFoundError:  # a checkout on the path
        version, description = (
            "0",
            f"Metadata-Version: 2.1\nName: {DISTRIBUTION}\nVersion: 0\nRequires-Dist: packaging\n",
        )
    stem = f"transformers_compat-{version}"
    files = {
        "METADATA": description,
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": _ENTRY_POINTS,
        "RECORD": "",
    }
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", strict_timestamps=False) as archive:
        for file in _PACKAGE.rglob("*"):
            if file.is_file() and "__pycache__" not in file.parts:
                archive.write(file, Path("compat", file.relative_to(_PACKAGE)))
        archive.write(_PACKAGE.with_name(_PLUGIN_LOADER), _PLUGIN_LOADER)
        for name, content in files.items():
            archive.writestr(f"{stem}.dist-info/{name}", content)
    return [str(wheel)]


def installed_versions(environment: Path) -> dict[str, str]:
    folders = [*environment.glob("lib/*/site-packages"), environment / "Lib" / "site-packages"]
    path = [str(folder) for folder in folders]
    found = {name: next(iter(metadata.distributions(name=name, path=path)), None) for name in ("transformers", "torch")}
    return {name: distribution.version for name, distribution in found.items() if distribution}
