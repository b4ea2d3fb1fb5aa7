"""The files of a checkpoint, in a folder or on the Hub."""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from .._probes.installation import hub_package
from .._probes.loader import loader
from ..errors import InputError, NotFoundError, UnsupportedError

_HUB_OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only", "proxies")
_TOKENIZER_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.jinja"]


def _hub() -> ModuleType:
    hub = hub_package("huggingface_hub")
    if not hasattr(hub, "try_to_load_from_cache"):
        raise UnsupportedError(
            f"huggingface_hub {hub.__version__}, which transformers 4.6 to 4.9 pins, is too old to reach the Hub. "
            "Pass a folder, or run: pip install --upgrade huggingface_hub"
        )
    return hub


class Checkpoint:
    """Takes the keywords that say where the files are out of `options`."""

    def __init__(self, name_or_folder: str | os.PathLike[str], options: dict[str, Any]) -> None:
        self.name = os.path.expanduser(os.fspath(name_or_folder))
        self.subfolder: str = options.pop("subfolder", None) or ""
        self.hub_options = {name: options.pop(name) for name in _HUB_OPTIONS if name in options}
        self.is_folder = os.path.isdir(self.name)
        self._downloaded: dict[str, Path | None] = {}
        if not self.is_folder and loader().cache_dir and not self.hub_options.get("cache_dir"):
            self.hub_options["cache_dir"] = loader().cache_dir
        is_path = not isinstance(name_or_folder, str) or os.path.isabs(self.name) or self.name.startswith(".")
        if not self.is_folder and (is_path or os.path.exists(self.name)):
            raise NotFoundError(f"{self.name} is not a folder. Pass the folder that holds config.json, or a Hub name.")
        self._pin_commit()

    def _pin_commit(self) -> None:
        """Later 5.x asks the Hub which commit is meant, which can be much faster than asking for a file."""
        resolve = getattr(sys.modules.get("transformers.utils.hub"), "resolve_revision", None)
        if resolve is not None and not self.is_folder and "proxies" not in self.hub_options:
            known = {name: value for name, value in self.hub_options.items() if name != "force_download"}
            commit = getattr(resolve(self.name, **known), "resolved", None)
            self.hub_options.update({"revision": commit} if commit else {})

    def upstream_options(self, token_keyword: str) -> dict[str, Any]:
        """Without `force_download`: `file` has already forced that, and upstream would download everything again."""
        options = {token_keyword if name == "token" else name: value for name, value in self.hub_options.items()}
        options.pop("force_download", None)
        return {**options, "subfolder": self.subfolder} if self.subfolder else options

    def file(self, name: str) -> Path | None:
        """The file on disk, downloaded if need be, or None if the checkpoint has none of this name."""
        if self.is_folder:
            path = Path(self.name, self.subfolder, name)
            return path if path.is_file() else None
        if name not in self._downloaded:
            self._downloaded[name] = self._download(name)
        return self._downloaded[name]

    def _download(self, name: str) -> Path | None:
        hub = _hub()
        errors = import_module("huggingface_hub.utils")
        try:
            path = Path(hub.hf_hub_download(self.name, name, subfolder=self.subfolder or None, **self.hub_options))
        except errors.EntryNotFoundError:  # offline, this also stands for a file that is not in the cache
            return None
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
            raise NotFoundError(
                f"{self.name!r} is neither a folder nor a Hub model that you can read: {error}"
            ) from error
        # Every later file comes from the same commit, so what was checked is what gets loaded, with no more requests.
        self.hub_options["revision"] = path.parents[len(Path(self.subfolder, name).parts) - 1].name
        return path

    def json(self, name: str) -> dict[str, Any] | None:
        path = self.file(name)
        try:
            return None if path is None else dict(json.loads(path.read_bytes()))
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON: {error}") from error

    def tokenizer_folder(self, with_code: bool = False) -> str:
        root = self.name
        if not self.is_folder:
            patterns = [os.path.join(self.subfolder, pattern) for pattern in _TOKENIZER_FILES + ["*.py"] * with_code]
            root = _hub().snapshot_download(root, allow_patterns=patterns, **self.hub_options)
            self.hub_options.pop("force_download", None)
        return os.path.join(root, self.subfolder)
