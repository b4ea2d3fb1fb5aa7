"""Reading safetensors on any torch. Its own torch reader needs 1.10, and its NumPy reader knows no bfloat16."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .._kv.storage import from_bfloat16_bits
from .._probes.installation import hub_package
from .._probes.versions import versions
from ..errors import InputError, UnsupportedError

_NUMPY_TYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "BOOL": "?",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U8": "u1",
}


def read_safetensors(path: Path) -> dict[str, Tensor]:
    safetensors = hub_package("safetensors")
    try:
        if hasattr(torch, "frombuffer"):
            return dict(import_module("safetensors.torch").load_file(str(path)))
        entries = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut short or is not a safetensors file: {error}") from error
    return {name: _as_tensor(entry, f"{name} in {path}") for name, entry in entries}


def _as_tensor(entry: dict[str, Any], what: str) -> Tensor:
    import numpy

    if entry["dtype"] not in _NUMPY_TYPES:
        raise UnsupportedError(f"{what} is {entry['dtype']}, which {versions} cannot load.")
    array = numpy.frombuffer(entry["data"], _NUMPY_TYPES[entry["dtype"]]).reshape(entry["shape"])
    return from_bfloat16_bits(array) if entry["dtype"] == "BF16" else torch.from_numpy(array)
