"""Walks over a native cache whose structure is not known."""

from __future__ import annotations

from enum import Enum
from typing import Any, Callable, Tuple, TypeVar

from torch import Tensor

from .._model.configs import is_config

T = TypeVar("T")

# What a tensor or an integer is to its cache: the owner's class, the attribute, and its number of axes (-1 for an
# integer). It leaves out the layer, so what was measured on a twin holds for a deeper model.
Role = Tuple[str, str, int]


def is_plain_object(node: object) -> bool:
    """One that is wholly described by its attributes, and belongs to the cache."""
    is_python = hasattr(node, "__dict__") and type(node).__new__ is object.__new__
    return is_python and not isinstance(node, Enum) and not is_config(node)


def map_leaves(node: Any, change: Callable[[Role, Any], Any], owner: str = "", name: str = "") -> Any:
    """A copy of every container and object under `node`, with `change` applied to each tensor and integer."""
    kind = type(node)
    if node is None or kind in (bool, str, float):
        return node
    if kind is int:
        return change((owner, name, -1), node)
    if isinstance(node, Tensor):
        return change((owner, name, node.dim()), node)
    if isinstance(node, (list, tuple)):
        items = [map_leaves(item, change, owner, name) for item in node]
        return kind(*items) if hasattr(node, "_fields") else kind(items)
    if isinstance(node, dict):
        entries = node.copy()
        for key, item in node.items():
            entries[key] = map_leaves(item, change, owner, f"{name}.{key}" if isinstance(key, str) else name)
        return entries
    if not is_plain_object(node):
        return node
    duplicate = object.__new__(kind)
    vars(duplicate).update({key: map_leaves(item, change, kind.__name__, key) for key, item in vars(node).items()})
    return duplicate


def map_tensors(node: T, change: Callable[[Tensor], Tensor]) -> T:
    changed: T = map_leaves(node, lambda role, leaf: leaf if role[2] < 0 else change(leaf))
    return changed


def copy_containers(node: T) -> T:
    return map_tensors(node, lambda tensor: tensor)


def leaves(node: object) -> list[tuple[Role, Any]]:
    found: list[tuple[Role, Any]] = []
    map_leaves(node, lambda role, leaf: found.append((role, leaf)))
    return found


def tensors(node: object) -> list[Tensor]:
    return [leaf for role, leaf in leaves(node) if role[2] >= 0]
