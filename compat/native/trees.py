"""Walks over a native cache whose structure is not known."""

from __future__ import annotations

import types
from enum import Enum
from typing import Any, Callable

from torch import Tensor

from .settings import is_config

_SHARED = (type, types.FunctionType, types.MethodType, types.ModuleType, Enum)


def map_tensors(node: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """A copy of every container and object under `node`, with `change` applied to each tensor."""
    if isinstance(node, Tensor):
        return change(node)
    if isinstance(node, (list, tuple)):
        items = [map_tensors(item, change) for item in node]
        return type(node)(*items) if hasattr(node, "_fields") else type(node)(items)
    if isinstance(node, dict):
        entries = node.copy()
        entries.update((key, map_tensors(item, change)) for key, item in node.items())
        return entries
    if not hasattr(node, "__dict__") or isinstance(node, _SHARED) or is_config(node):
        return node
    duplicate = object.__new__(type(node))
    vars(duplicate).update(map_tensors(vars(node), change))
    return duplicate


def copy_containers(node: Any) -> Any:
    return map_tensors(node, lambda tensor: tensor)


def tensors(node: Any) -> list[Tensor]:
    found: list[Tensor] = []

    def collect(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(node, collect)
    return found
