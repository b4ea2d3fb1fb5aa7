"""Finding a checkpoint's weights, and reading them where the release cannot."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from .._probes.installation import hub_package
from .._probes.versions import reads_pickles_safely
from ..errors import InputError, NotFoundError
from ..torch.serialization import load
from .checkpoint import Checkpoint


def weight_files(
    checkpoint: Checkpoint, named: str | None, variant: str | None, use_safetensors: bool | None
) -> list[str]:
    """The names of the files that hold the weights, found in upstream's order. The config may have `named` one."""
    if named:
        if Path(named).is_absolute() or ".." in Path(named).parts:
            raise InputError(f"{checkpoint.name} has transformers_weights={named!r}, which lies outside it.")
        index = checkpoint.json(named) if named.endswith(".json") else None
        return sorted(set(index["weight_map"].values())) if index else [named]
    infix = f".{variant}" if variant else ""
    formats = {True: ("model", "safetensors"), False: ("pytorch_model", "bin")}
    for is_safetensors, (stem, suffix) in formats.items():
        if use_safetensors in (None, is_safetensors):
            if checkpoint.file(f"{stem}{infix}.{suffix}"):
                return [f"{stem}{infix}.{suffix}"]
            index = checkpoint.json(f"{stem}.{suffix}.index{infix}.json")
            if index:
                return sorted(set(index["weight_map"].values()))
    raise NotFoundError(f"{checkpoint.name} has no weights in model{infix}.safetensors or pytorch_model{infix}.bin.")


def is_pickle(name: str) -> bool:
    return not name.endswith(".safetensors")


class StoredWeights:
    """The tensors in a checkpoint's files, read only when asked for. The caller has checked that pickles may be."""

    def __init__(self, checkpoint: Checkpoint, files: list[str]) -> None:
        self.checkpoint, self._files = checkpoint, files
        self.are_pickles = any(map(is_pickle, files))

    @cached_property
    def everything(self) -> dict[str, Tensor]:
        weights: dict[str, Tensor] = {}
        for file in self._files:
            # Where torch can read a pickle safely, it still does.
            weights.update(load(self._path(file), "cpu", allow_pickle=not reads_pickles_safely()))
        return weights

    @cached_property
    def names(self) -> dict[str, str]:
        """Each with its file, where that can be read by itself."""
        if self.are_pickles or "everything" in vars(self):
            return dict.fromkeys(self.everything, "")
        found = {}
        for file in self._files:
            with self._opened(file) as opened:
                found.update(dict.fromkeys(opened.keys(), file))
        return found

    def download(self) -> None:
        for file in self._files:
            self._path(file)

    def tensor(self, name: str) -> Tensor:
        if not self.names[name]:
            return self.everything[name]
        with self._opened(self.names[name]) as opened:
            tensor: Tensor = opened.get_tensor(name)
        return tensor

    def first_rows(self, name: str, count: int) -> Tensor:
        if not self.names[name]:
            return self.everything[name][:count]
        with self._opened(self.names[name]) as opened:
            rows: Tensor = opened.get_slice(name)[:count]
        return rows

    def _opened(self, file: str) -> Any:
        return hub_package("safetensors").safe_open(str(self._path(file)), framework="pt")

    def _path(self, file: str) -> Path:
        path = self.checkpoint.file(file)
        if path is None:
            raise NotFoundError(f"{self.checkpoint.name} lists {file} among its weights, but has no such file.")
        return path
