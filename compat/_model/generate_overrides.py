"""Finding a `generate` that a model's class or the caller has put before the shared one."""

from __future__ import annotations

import inspect
import traceback
from functools import partial

from torch import nn

from .signatures import Function, overrides, read_signature

_PACKAGE = __name__.rsplit(".", 2)[0]


def bypass_override(clone: nn.Module) -> None:
    """Give a clone the shared `generate`, if compat does the work of Whisper's, or the override called compat."""
    override = override_of(clone)
    if override is not None and (is_running(override) or "language" in read_signature(override).keywords):
        shared = next(function for function in overrides(type(clone), "generate") if _is_shared(function))
        vars(clone)["generate"] = partial(shared, clone)


def _is_shared(generate: Function) -> bool:
    return generate.__module__.startswith(("transformers.generation", "transformers.modeling_utils", _PACKAGE + "."))


def override_of(model: nn.Module) -> Function | None:
    if "generate" in vars(model):
        patch = vars(model)["generate"]
        found: Function = getattr(patch, "__func__", getattr(patch, "func", patch))
        return found
    return next((function for function in overrides(type(model), "generate") if not _is_shared(function)), None)


def is_running(override: Function) -> bool:
    """An override may itself call `compat.generate`."""
    code = getattr(inspect.unwrap(override), "__code__", None)
    return any(frame.f_code is code for frame, _ in traceback.walk_stack(inspect.currentframe()))
