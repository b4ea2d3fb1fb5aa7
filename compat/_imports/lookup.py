"""Finding a name of transformers in the installed release."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Iterator

import transformers

from .._probes.versions import has_place, is_recorded_release, versions, why_absent_here
from ..changes import names
from ..changes.successors import other_names
from .backports import BACKPORTS, backport
from .modules import definitions, installed_path, upstream_module

ABSENT = object()


def find(name: str, module: str = "") -> object:
    """What `transformers.module.name` stands for, or ABSENT. Upstream's own object always comes first."""
    found = _own(name, module)
    for other in other_names(name):
        if found is ABSENT:
            found = _by_path(other)
    return backport(name) if found is ABSENT and name in BACKPORTS else found


def missing(name: str, module: str = "") -> str:
    where = f"transformers.{module}".rstrip(".")
    reason = why_absent_here(name, module)
    return f"{where} has no {name!r} in release {versions.transformers}. {reason}"


def _own(name: str, module: str) -> object:
    path = f"{module}.{name}".lstrip(".")
    found = getattr(upstream_module(module), name, ABSENT)
    if found is not ABSENT:
        return found
    if installed_path(path) is not None:
        return upstream_module(path) if installed_path(path) == path else ABSENT
    candidates = (getattr(upstream_module(home), name, ABSENT) for home in _other_homes(name, module))
    return next((candidate for candidate in candidates if candidate is not ABSENT), ABSENT)


def _by_path(path: str) -> object:
    if ":" in path:
        package, name = path.split(":")
        return getattr(import_module(package), name, ABSENT)
    module, _, name = path.rpartition(".")
    return _own(name, module)


def _other_homes(name: str, module: str) -> Iterator[str]:
    related = names.lineage(name, module) if module else []
    if not related:
        yield ""
    places = related or names.places_of(name)
    yield from (place.module for place in places if has_place(place))
    if not related:
        yield from _MASK_HELPER_HOMES if name in ("_expand_mask", "_make_causal_mask") else _model_modules(name)
    # The records hold no private name, and cannot know where a later release or a fork has put a public one.
    if not places or not is_recorded_release() or any(map(has_place, places)):
        yield from definitions().get(name, ())


# Each model had its own copy. Llama's has the last signature; BART's lacks `device` before 4.28.
_MASK_HELPER_HOMES = ("models.llama.modeling_llama", "models.bart.modeling_bart")


def _model_modules(name: str) -> Iterator[str]:
    """`LlamaAttention` is beside `LlamaConfig`."""
    for end in reversed([match.start() for match in re.finditer(r"(?<=.)[A-Z]", name)]):
        config = getattr(transformers, name[:end] + "Config", None)
        home = getattr(config, "__module__", "").partition(".")[2]
        if "configuration_" in home:
            yield home.replace("configuration_", "modeling_")
