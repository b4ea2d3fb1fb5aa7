"""Finding a checkpoint's weights, and reading them where the release cannot."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, UnsupportedError
from ..probes.installation import hub_package
from ..probes.versions import reads_pickles_safely, versions
from .checkpoint import Checkpoint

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


def weight_files(checkpoint: Checkpoint, variant: str | None, use_safetensors: bool | None) -> list[str]:
    """The names of the files that hold the weights, found in upstream's order."""
    infix = f".{variant}" if variant else ""
    formats = {True: ("model", "safetensors"), False: ("pytorch_model", "bin")}
    for is_safetensors, (stem, suffix) in formats.items():
        if use_safetensors in (None, is_safetensors):
            if checkpoint.file(f"{stem}{infix}.{suffix}"):
                return [f"{stem}{infix}.{suffix}"]
            index = checkpoint.json(f"{stem}.{suffix}.index{infix}.json")
            if index:
                return sorted(set(index["weight_map"].values()))
    raise InputError(f"{checkpoint.name} has no weights in model{infix}.safetensors or pytorch_model{infix}.bin.")


def is_pickle(name: str) -> bool:
    return not name.endswith(".safetensors")


def refuse_pickle(checkpoint: Checkpoint, name: str) -> InputError:
    return InputError(
        f"{name} of {checkpoint.name} is a pickle, which can run any code, and torch {versions.torch} cannot read "
        "one safely. Use safetensors or torch 2.6 or later, or pass allow_pickle=True if you trust the checkpoint."
    )


def read_weights(checkpoint: Checkpoint, names: list[str]) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for name in names:
        path = checkpoint.file(name)
        if path is None:
            raise InputError(f"{checkpoint.name} lists {name} among its weights, but has no such file.")
        if not is_pickle(name):
            weights.update(_read_safetensors(path))
        else:
            safely: dict[str, Any] = {"weights_only": True} if reads_pickles_safely() else {}
            weights.update(torch.load(str(path), map_location="cpu", **safely))
    return weights


def stored_names(checkpoint: Checkpoint, names: list[str]) -> set[str]:
    """The names of the weights in these safetensors files."""
    stored: set[str] = set()
    for name in names:
        with hub_package("safetensors").safe_open(str(checkpoint.file(name)), framework="np") as opened:
            stored.update(opened.keys())
    return stored


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    # safetensors' torch reader needs torch 1.10, and its NumPy reader knows no bfloat16.
    import numpy

    safetensors = hub_package("safetensors")
    try:
        entries = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is cut short or is not a safetensors file: {error}") from error
    weights = {}
    for name, entry in entries:
        if entry["dtype"] not in _NUMPY_TYPES:
            raise UnsupportedError(f"{name} in {path} is {entry['dtype']}, which {versions} cannot load.")
        array = numpy.frombuffer(entry["data"], _NUMPY_TYPES[entry["dtype"]]).reshape(entry["shape"])
        if entry["dtype"] == "BF16":  # the upper half of a float32
            weights[name] = torch.from_numpy((array.astype("<u4") << 16).view("<f4")).to(torch.bfloat16)
        else:
            weights[name] = torch.from_numpy(array)
    return weights
