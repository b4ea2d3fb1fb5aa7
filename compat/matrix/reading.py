"""What `matrix.yaml` asks for, before any release is looked up."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from ..errors import InputError, suggestion
from .document import error, items, mapping, read_document, text
from .picking import PICKS

LATEST = "latest"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_GIT = re.compile(r"main|git:\w[\w./-]*|git\+(https?|ssh|file)://[^\s;#]+", re.ASCII)
_SHELL_WORDS = ("&&", "||", "|", ";", ">", ">>", "<", "&", "2>&1")


class VersionSpec(NamedTuple):
    value: Version | SpecifierSet | str
    """A release or a minor, a range, or text: LATEST or a git ref."""
    node: yaml.Node


class CellSpec(NamedTuple):
    transformers: list[VersionSpec]
    torch: list[VersionSpec]
    python: list[Version]
    pick: str
    why: str
    optional: bool
    os: tuple[str, ...]
    node: yaml.Node


class MatrixSpec(NamedTuple):
    install: tuple[str, ...]
    run: tuple[str, ...]
    entries: list[CellSpec]


def read_spec(file: Path) -> MatrixSpec:
    root = read_document(file)
    if root is None:
        raise InputError(f"{file} is empty; it needs a list of cells.")
    top = mapping(root, ("install", "run", "os", "cells"), required="cells")
    runners = _runners(top["os"]) if "os" in top else ("ubuntu-latest",)
    return MatrixSpec(
        install=_install(top["install"]) if "install" in top else (".",),
        run=_command(top["run"]) if "run" in top else ("pytest",),
        entries=[_entry(node, runners) for node in items(top["cells"], "cells")],
    )


def _entry(node: yaml.Node, runners: tuple[str, ...]) -> CellSpec:
    keys = ("transformers", "torch", "python", "pick", "why", "optional", "os")
    given = {"transformers": node} if isinstance(node, yaml.ScalarNode) else mapping(node, keys, "transformers")

    def wanted(key: str) -> list[VersionSpec]:
        return [VersionSpec(_version(item, key), item) for item in items(given[key], key)] if key in given else []

    def choice(key: str, choices: tuple[str, ...], default: str) -> str:
        word = text(given[key], key).lower() if key in given else default
        if word not in choices:
            raise error(given[key], f"{key} cannot be {word!r}. {suggestion(word, choices)}")
        return word

    return CellSpec(
        transformers=wanted("transformers"),
        torch=wanted("torch"),
        python=[_python(item) for item in items(given["python"], "python")] if "python" in given else [],
        pick=choice("pick", PICKS, "changes"),
        why=" ".join(text(given["why"], "why").split()) if "why" in given else "",
        optional=_BOOLEANS[choice("optional", tuple(_BOOLEANS), "false")],
        os=_runners(given["os"]) if "os" in given else runners,
        node=node,
    )


def _version(node: yaml.Node, package: str) -> Version | SpecifierSet | str:
    word = text(node, package)
    if word.lower() == LATEST:
        return LATEST
    if package == "transformers" and _GIT.fullmatch(word):
        return word
    try:
        one = re.fullmatch(
            r"(?:==\s*)?(v?\d+\.\d+(?:\.\d\w*(?:\.(?:post|dev)\d+)?)?)(?:\.[*x])?", word, re.I | re.ASCII
        )
        return Version(one[1]) if one else SpecifierSet(word)
    except InvalidVersion, InvalidSpecifier:
        forms = 'a release such as 4.30 or 4.30.2, a range such as ">=4.45,<5", latest, main or git:REF'
        forms = (
            forms if package == "transformers" else 'a release such as 2.6 or 2.6.0, a range such as ">=2.4", or latest'
        )
        raise error(node, f"{package} must be {forms}, not {word!r}.") from None


def _python(node: yaml.Node) -> Version:
    word = text(node, "python")
    if not re.fullmatch(r"v?3\.\d+(\.\d+)?", word, re.ASCII):
        raise error(node, f"python must be a release such as 3.11, not {word!r}.")
    return Version(word)


def _runners(node: yaml.Node) -> tuple[str, ...]:
    runners = []
    for item in items(node, "os"):
        word = text(item, "os")
        if not re.fullmatch(r"\w[\w.-]*", word, re.ASCII):
            raise error(item, f"os must be the label of a runner, such as ubuntu-latest, not {word!r}.")
        plain = {"linux": "ubuntu", "ubuntu": "ubuntu", "macos": "macos", "windows": "windows"}.get(word.lower())
        runners.append(f"{plain}-latest" if plain else word)
    return tuple(dict.fromkeys(runners))


def _install(node: yaml.Node) -> tuple[str, ...]:
    words: list[str] = []
    for item in [] if isinstance(node, yaml.SequenceNode) and not node.value else items(node, "install"):
        word = text(item, "install")
        words += _split(item, "install") if word.startswith("-") else [word]  # such as -r requirements.txt
    return tuple(words)


def _command(node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.SequenceNode):
        return tuple(text(item, "run") for item in items(node, "run"))
    written = text(node, "run")
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"", "quoted", written, flags=re.DOTALL).replace("\\\n", " ")
    if "\n" in unquoted or any(word in _SHELL_WORDS for word in unquoted.split()):
        raise error(node, "run is one command, and no shell reads it. Put several in a script, and run that.")
    return tuple(_split(node, "run"))


def _split(node: yaml.Node, key: str) -> list[str]:
    try:
        return shlex.split(text(node, key).replace("\\\n", " "))
    except ValueError as problem:
        raise error(node, f"{key} cannot be split into words: {problem}.") from problem
