"""What the project under test declares."""

import ast
import configparser
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from ..errors import InputError
from .fitting import VersionPreferences

_TEST_GROUPS = ("test", "tests", "testing", "dev")


class Project(NamedTuple):
    requirements: dict[str, Requirement]
    """The first that is declared of each package, with those that are always needed before the optional ones."""
    python: str
    install: tuple[str, ...]
    """What installs the project with its tests' needs."""

    @property
    def preferences(self) -> VersionPreferences:
        torch = self.requirements.get("torch")
        return VersionPreferences(str(torch.specifier) if torch else "", self.python)


def project_folder(matrix_file: Path) -> Path:
    """The file's own folder, unless that is a mere subfolder of the working one, such as `ci`."""
    own, working = matrix_file.resolve().parent, Path.cwd().resolve()
    is_project = any((own / name).is_file() for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    return working if working in own.parents and not is_project else own


def read_project(folder: Path) -> Project:
    toml, config = _pyproject(folder / "pyproject.toml"), configparser.ConfigParser(interpolation=None, strict=False)
    config.read(folder / "setup.cfg", encoding="utf-8-sig")
    project, poetry = toml.get("project", {}), toml.get("tool", {}).get("poetry", {}).get("dependencies", {})
    extras = project.get("optional-dependencies", {})
    if config.has_section("options.extras_require"):
        extras = {name: lines.splitlines() for name, lines in config["options.extras_require"].items()}
    files = sorted(folder.glob("requirements*.txt"), key=lambda file: (len(file.name), file.name))
    lines = [
        *project.get("dependencies", ()),
        *(name + _from_poetry(version) for name, version in poetry.items()),
        *config.get("options", "install_requires", fallback="").splitlines(),
        *_strings(folder / "setup.py"),
        *(line for group in extras.values() for line in group),
        *(line for file in files for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines()),
    ]
    python = project.get("requires-python") or _from_poetry(poetry.get("python", ""))
    python = python or config.get("options", "python_requires", fallback="")
    is_package = bool(project or poetry) or (folder / "setup.py").is_file() or config.has_section("options")
    extra = next((f"[{name}]" for name in _TEST_GROUPS if name in extras), "")
    group = [f"--group {name}" for name in _TEST_GROUPS if name in toml.get("dependency-groups", {}) and not extra]
    install = [f".{extra}", *group[:1]] if is_package else [f"-r {file.name}" for file in files[:1]]
    return Project(_by_name(lines), _if_valid(python), tuple(install))


def _pyproject(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    except ValueError as problem:
        raise InputError(f"{file} is not valid TOML: {problem}") from problem


def _strings(setup: Path) -> Iterator[str]:
    """A setup.py is read, never run."""
    if setup.is_file():
        for node in ast.walk(ast.parse(setup.read_bytes(), str(setup))):
            yield from (item.value for item in getattr(node, "elts", ()) if isinstance(getattr(item, "value", 0), str))


def _from_poetry(version: object) -> str:
    text = str(version.get("version", "") if isinstance(version, dict) else version).strip()
    near = re.fullmatch(r"([\^~])(\d+)(?:\.(\d+))?(\.\d+)?", text)
    if near:
        cap = f"{near[2]}.{int(near[3]) + 1}" if near[1] == "~" and near[3] else int(near[2]) + 1
        return f">={text[1:]},<{cap}"
    return "" if text == "*" else f"=={text}" if text[:1].isdigit() else text


def _by_name(lines: list[str]) -> dict[str, Requirement]:
    found: dict[str, Requirement] = {}
    for line in lines:
        try:
            requirement = Requirement(line.partition(" #")[0].strip(" \\"))
        except InvalidRequirement:  # a comment, an option of pip, or any other string in a setup.py
            continue
        name = canonicalize_name(requirement.name)
        if name not in found or not (found[name].specifier or found[name].extras):
            found[name] = requirement
    return found


def _if_valid(specifier: str) -> str:
    try:
        return str(SpecifierSet(specifier))
    except InvalidSpecifier:  # the install will say so
        return ""
