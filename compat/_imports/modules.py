"""The modules of the installed transformers, under the paths of any release."""

from __future__ import annotations

import re
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

import transformers

from ..changes import names

_ROOT = Path(transformers.__file__).parent
_MODEL_FILE = re.compile(r"(?:models\.\w+\.)?((?:configuration|modeling|tokenization)_(\w+?))(?:_fast)?")
_LIBRARY_FOLDERS = ("generation", "integrations", "loss", "pipelines", "quantizers", "utils")
_DEFINITION = re.compile(rb"^(?:(?:class|def) (\w+)|([A-Z_]+)(?::.*)? = )", re.MULTILINE)


def upstream_module(module: str) -> ModuleType | None:
    """None if the release has no such module. The top level is the module with an empty name."""
    path = installed_path(module)
    return None if path is None else import_module(f"transformers.{path}".rstrip("."))


def is_module(module: str) -> bool:
    """Whether this release, or any other, has it."""
    return installed_path(module) is not None or names.ever_had_module(module) or _is_of_a_model(module)


@lru_cache(maxsize=None)
def installed_path(module: str) -> str | None:
    """A model's files moved into a package of their own in 4.0."""
    candidates = [module]
    match = _MODEL_FILE.fullmatch(module)
    if match:
        slow, model = match.groups()
        folders = ["", f"models.{model}.", f"models.deprecated.{model}."]
        candidates += [folder + file for file in (module.rpartition(".")[2], slow) for folder in folders]
    return next(filter(_exists, candidates), None)


def _exists(module: str) -> bool:
    path = _ROOT.joinpath(*module.split("."))
    return (path / "__init__.py").is_file() or path.with_suffix(".py").is_file()


def _is_of_a_model(module: str) -> bool:
    """Even of a model that this release lacks, so that the error can name the release that added its class."""
    parts = module.split(".")
    if parts[0] != "models" or (parts[2:] and not _MODEL_FILE.fullmatch(module)):
        return False
    config = "".join(parts[1:2]).replace("_", "") + "config"
    return len(parts) == 1 or any(name.lower() == config for name in names.every_place())


@lru_cache(maxsize=None)
def definitions() -> dict[str, list[str]]:
    """The modules, outside the models, whose source defines each name."""
    found: dict[str, list[str]] = {}
    nested = (file for folder in _LIBRARY_FOLDERS for file in (_ROOT / folder).rglob("*.py"))
    for file in [*sorted(_ROOT.glob("*.py")), *sorted(nested)]:
        module = ".".join(file.relative_to(_ROOT).with_suffix("").parts)
        is_flat_model = _MODEL_FILE.fullmatch(module) and not _exists("models") and "utils" not in module
        if not is_flat_model and not re.search(r"(^|[._])(dummy|tf|flax|keras|convert)([._]|$)|__", module):
            for match in _DEFINITION.finditer(file.read_bytes()):
                found.setdefault((match[1] or match[2]).decode(), []).append(module)
    return found
