"""Reading what any torch has saved."""

from __future__ import annotations

import inspect
import io
import os
import zipfile
from pathlib import Path
from typing import IO, Any

import torch

from .._probes.versions import reads_pickles_safely, versions
from ..errors import UnsafePickleError, UnsupportedError
from .tensor_files import read_safetensors


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: Any = None,
    *,
    weights_only: bool | None = True,
    allow_pickle: bool = False,
    mmap: bool | None = None,
    **pickle_options: Any,
) -> Any:
    """`torch.load`, which runs no code from the file unless it is told to trust it. It reads safetensors files too.

    Args:
        f: A path or an open binary file.
        map_location: As for `torch.load`.
        weights_only: False trusts the file to run code.
        allow_pickle: True does the same.
        mmap: Map the file into memory, from torch 2.1.
        **pickle_options: As for `torch.load`.

    Returns:
        What was saved.

    Raises:
        UnsupportedError: The file is an untrusted pickle and torch is before 2.10, or this torch lacks `mmap`.
    """
    file = os.fspath(f) if isinstance(f, (str, os.PathLike)) else f
    if isinstance(file, str) and file.endswith(".safetensors"):
        return {name: tensor.to(map_location or "cpu") for name, tensor in read_safetensors(Path(file)).items()}
    is_trusted = allow_pickle or weights_only is False
    if not is_trusted and not reads_pickles_safely():
        raise refuse_pickle(file if isinstance(file, str) else "The file")
    parameters = inspect.signature(torch.load).parameters
    if mmap and "mmap" not in parameters:
        raise UnsupportedError(f"torch {versions.torch} cannot map a file into memory. Leave out mmap, or use 2.1.")
    wanted = {"weights_only": not is_trusted, "mmap": mmap}
    options = {name: value for name, value in wanted.items() if name in parameters}
    try:
        return torch.load(file, map_location, **options, **pickle_options)
    except RuntimeError as error:
        if "kMaxSupportedFileFormatVersion" not in str(error):
            raise
        return torch.load(_as_first_version(file), map_location, **options, **pickle_options)


def _as_first_version(file: str | IO[bytes]) -> IO[bytes]:
    """torch 1.4 reads later archives once they have its version number, and its name for their folder of tensors."""
    copy = io.BytesIO()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            content = b"1\n" if name.endswith("/version") else source.read(name)
            target.writestr(name.replace("/data/", "/tensors/"), content)
    copy.seek(0)
    return copy


def refuse_pickle(what: str) -> UnsafePickleError:
    return UnsafePickleError(
        f"{what} is a pickle, which can run any code, and torch {versions.torch} cannot read one safely. "
        "Use safetensors or torch 2.10 or later, or pass allow_pickle=True if you trust it."
    )
