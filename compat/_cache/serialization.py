"""A cache's structure as JSON, with its tensors set apart. Reading it never runs code that the file chooses."""

from __future__ import annotations

import re
from collections import OrderedDict
from importlib import import_module
from typing import Any, Mapping

import torch
from torch import Tensor

from .._kv.trees import is_plain_object

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict}
_CACHE_CLASS = re.compile(r"transformers\.cache_utils:\w+|transformers\.models\.(\w+)\.modeling_\w+:\w+Cache(Layer)?")


class Unserializable(Exception):
    """The structure holds something other than upstream's cache classes and plain data."""


def serialize(node: Any, tensors: dict[str, Tensor]) -> object:
    kind = type(node)
    if node is None or kind in (bool, int, float, str):
        return node
    if kind is Tensor:
        name = f"state.{len(tensors)}"
        tensors[name] = node
        return {"tensor": name}
    if kind in _SEQUENCES.values():
        return {kind.__name__: [serialize(item, tensors) for item in node]}
    if kind in _MAPPINGS.values():
        return {kind.__name__: [[serialize(key, tensors), serialize(item, tensors)] for key, item in node.items()]}
    if kind in (torch.dtype, torch.device):
        return {kind.__name__: str(node) if kind is torch.dtype else "cpu"}
    owner = node if isinstance(node, type) else kind
    name = f"{owner.__module__}:{owner.__qualname__}"
    if not _CACHE_CLASS.fullmatch(name) or not (owner is node or is_plain_object(node)):
        raise Unserializable(name)
    return {"class": name} if owner is node else {"object": [name, serialize(vars(node), tensors)]}


def deserialize(record: object, tensors: Mapping[str, Tensor]) -> Any:
    """Raises KeyError, TypeError or ValueError for a record that `serialize` cannot have made."""
    if not isinstance(record, dict):
        return record
    ((kind, content),) = record.items()
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](deserialize(item, tensors) for item in content)
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]((deserialize(key, tensors), deserialize(item, tensors)) for key, item in content)
    if kind == "object":
        node: object = object.__new__(_cache_class(content[0]))
        vars(node).update(deserialize(content[1], tensors))
        return node
    readers: dict[str, Any] = {
        "tensor": tensors.__getitem__,
        "class": _cache_class,
        "device": torch.device,
        "dtype": as_dtype,
    }
    return readers[kind](content)


def as_dtype(name: str) -> torch.dtype:
    dtype = vars(torch)[name.replace("torch.", "")]
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name} is no dtype")
    return dtype


def _cache_class(name: str) -> type:
    if not _CACHE_CLASS.fullmatch(name):
        raise ValueError(f"{name} is no cache class")
    module, attribute = name.split(":")
    found = vars(import_module(module))[attribute]
    if not isinstance(found, type) or found.__module__ != module:
        raise ValueError(f"{name} is no cache class")
    return found
