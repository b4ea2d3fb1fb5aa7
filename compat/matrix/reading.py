"""`matrix.yaml`, read as text: YAML's own typing would turn 4.30 into 4.3."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError, suggestion
from .cells import LATEST, Cell, Matrix

MAX_BYTES = 1_000_000
_VERSION = re.compile(r"v?(\d+\.\d+(\.\d+((a|b|rc|\.post|\.dev)\d+)?)?)", re.IGNORECASE)
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def read_matrix(path: str | os.PathLike[str] = "matrix.yaml") -> Matrix:
    file = Path(path)
    if not file.is_file():
        raise InputError(f"{file} does not exist.")
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is larger than the limit of 1 MB.")
    try:
        with file.open("rb") as stream:
            root = yaml.compose(stream, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{file} is not valid YAML: {error}") from error
    if root is None:
        raise InputError(f"{file} is empty; it needs a list of cells.")
    top = _mapping(root, ("install", "run", "cells"), required="cells")
    cells: dict[str, Cell] = {}
    for node in _items(top["cells"], "cells"):
        cell = _cell(node)
        if cells.setdefault(cell.id, cell) is not cell:
            raise _error(node, f"the cell {cell.id} is listed twice.")
    return Matrix(
        install=_words(top["install"], "install") if "install" in top else (".",),
        run=_command(top["run"]) if "run" in top else ("pytest",),
        cells=tuple(cells.values()),
    )


def _cell(node: yaml.Node) -> Cell:
    entries = _mapping(node, ("transformers", "torch", "python", "why", "optional"), required="transformers")
    values: dict[str, Any] = {}
    for key, value in entries.items():
        text = _text(value, key)
        if key == "optional":
            if text.lower() not in _BOOLEANS:
                raise _error(value, f"optional must be true or false, not {text!r}.")
            values[key] = _BOOLEANS[text.lower()]
        elif key == "why":
            values[key] = text
        elif text.lower() == LATEST and key != "python":
            values[key] = LATEST
        else:
            version = _VERSION.fullmatch(text)
            if version is None:
                raise _error(
                    value, f"{key} must be a minor release or an exact one, such as 3.11 or 4.30.2, not {text!r}."
                )
            values[key] = version[1]
    return Cell.fitted(**values)


def _command(node: yaml.Node) -> tuple[str, ...]:
    if isinstance(node, yaml.SequenceNode):
        return _words(node, "run")
    text = _text(node, "run")
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise _error(node, f"run cannot be split into words: {error}.") from error


def _words(node: yaml.Node, key: str) -> tuple[str, ...]:
    return tuple(_text(item, key) for item in (_items(node, key) if isinstance(node, yaml.SequenceNode) else [node]))


def _mapping(node: yaml.Node, keys: tuple[str, ...], required: str) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        raise _error(node, f"expected '{required}: ...' here.")
    entries = {}
    for key_node, value in node.value:
        key = _text(key_node, "a key")
        if key not in keys:
            raise _error(key_node, f"there is no key {key!r}. {suggestion(key, keys)}")
        if key in entries:
            raise _error(key_node, f"the key {key!r} is repeated.")
        entries[key] = value
    if required not in entries:
        raise _error(node, f"the key {required!r} is missing.")
    return entries


def _items(node: yaml.Node, key: str) -> list[yaml.Node]:
    if not isinstance(node, yaml.SequenceNode) or not node.value:
        raise _error(node, f"{key} must be a list with at least one entry.")
    return list(node.value)


def _text(node: yaml.Node, what: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise _error(node, f"{what} needs a single value.")
    return str(node.value).strip()


def _error(node: yaml.Node, message: str) -> InputError:
    return InputError(f"{node.start_mark.name}, line {node.start_mark.line + 1}: {message}")
