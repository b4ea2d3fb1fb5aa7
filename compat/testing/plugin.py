"""The pytest plugin. It adds one marker and three fixtures, and imports nothing until a test uses one.

pytest loads this file outside its package, through `compat_pytest_plugin`, so it has no relative imports.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable, TypeVar

import pytest

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

T = TypeVar("T")


def _own_module(name: str) -> ModuleType:
    """A module of compat. If the name `compat` is the project's, the package is loaded under another."""
    package, file = (__package__ or "").rpartition(".")[0], Path(__file__).parents[1] / "__init__.py"
    if not package:
        found = find_spec("compat")
        package = "compat" if found and found.origin and file.samefile(found.origin) else "_transformers_compat"
    if package == "_transformers_compat" and package not in sys.modules:
        spec = spec_from_file_location(package, file)
        assert spec is not None and spec.loader is not None
        sys.modules[package] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[package])
    return import_module(f"{package}.{name}")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "needs_feature(*names, **values): skip unless each of compat.features is true, or has that value"
    )


def pytest_runtest_setup(item: pytest.Item) -> None:
    for marker in item.iter_markers("needs_feature"):
        features = _own_module("_probes.features").features
        for name, wanted in {**dict.fromkeys(marker.args, True), **marker.kwargs}.items():
            evidence, found = features.evidence(name), getattr(features, name)
            if (bool(found) if wanted is True else found) != wanted:
                pytest.skip(f"{name} is {found!r}: {evidence}")


@pytest.fixture
def tiny_model() -> Callable[..., Any]:
    """`tiny_model("llama", **settings)` builds one, or skips the test if the release lacks the family."""
    families, models = _own_module("testing.families"), _own_module("testing.models")

    def build(family: str, model_class: type[PreTrainedModel] | None = None, **settings: object) -> PreTrainedModel:
        if family in families.FAMILIES and family not in models.tiny_families():
            pytest.skip(f"this release of transformers has no {family}")
        return models.tiny_model(family, model_class, **settings)

    return build


@pytest.fixture
def tiny_tokenizer() -> PreTrainedTokenizerBase:
    """A tokenizer with a chat template, whose ids fit the tiny models."""
    return _own_module("testing.tokenizer").tiny_tokenizer()


@pytest.fixture
def same_everywhere(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """`same_everywhere(value)` has `compat matrix run` compare the value across its cells, and gives it back."""
    errors, record = _own_module("errors"), _own_module("testing.values").record
    names: list[str] = []

    def check(value: T, name: str | None = None, *, tolerance: float = 1e-4) -> T:
        if name in names:
            raise errors.InputError(f"This test has already recorded a value named {name!r}.")
        names.append(name or f"value {sum(known.startswith('value ') for known in names) + 1}")
        label = request.node.nodeid + ("" if names[-1] == "value 1" else f" ({names[-1]})")
        record(os.environ.get("COMPAT_MATRIX_VALUES"), label, value, tolerance)
        return value

    return check
