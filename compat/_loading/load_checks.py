"""Checks for what loading can silently break in model code that was written for an earlier release."""

from __future__ import annotations

import copy
import re
import traceback
from typing import TYPE_CHECKING, Iterator

import torch
from torch import Tensor

from .._model.meta_init import parameters_on_meta
from .._probes.isolation import isolated
from .._probes.sandbox import sandbox
from .._probes.versions import versions
from ..errors import UnsupportedError
from .weights import StoredWeights

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_SAMPLE = 4096


def check_loaded_intact(model: PreTrainedModel, stored: StoredWeights) -> None:
    """From 5.0 a model is built without memory, and its `_init_weights` is trusted to spare what was loaded."""
    if type(model).__module__.startswith("transformers.") or not hasattr(model, "get_expanded_tied_weights_keys"):
        return
    fault = next(_overwritten(model, stored), None) or next(_uninitialized(model, stored), None)
    if fault:
        raise old_code_error(stored.checkpoint.name, f"loading {fault}", is_patched=hasattr(model, "_compat_code"))


def old_code_error(name: str, what: str, is_patched: bool = False) -> UnsupportedError:
    advice = "Use the release that it was written for." if is_patched else "Load it with compat.legacy.load_model."
    return UnsupportedError(f"The code of {name} was written for an earlier release: with {versions}, {what}. {advice}")


def is_from_old_code(error: Exception) -> bool:
    """Whether the checkpoint's own code, or upstream's handling of its tied weights, raised it."""
    if isinstance(error, ImportError) and not str(error.name).startswith("transformers"):
        return False
    return "all_tied_weights_keys" in str(error) or any(
        frame.f_globals["__name__"].startswith("transformers_modules") or re.search("tied|tie_", frame.f_code.co_name)
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )


def _overwritten(model: PreTrainedModel, stored: StoredWeights) -> Iterator[str]:
    prefix = model.base_model_prefix + "."
    for name, weight in model.named_parameters():
        source = next((each for each in (name, prefix + name, name[len(prefix) :]) if each in stored.names), None)
        is_plain = type(weight) is torch.nn.Parameter and weight.is_floating_point() and not weight.is_meta
        if source is None or not is_plain or not weight.dim():
            continue
        saved = stored.first_rows(source, max(1, _SAMPLE * len(weight) // max(1, weight.numel())))
        loaded = weight.detach()[: len(saved)].cpu()
        if saved.is_floating_point() and loaded.shape == saved.shape and not _same(loaded, saved):
            yield f"overwrote {name}"


def _uninitialized(model: PreTrainedModel, stored: StoredWeights) -> Iterator[str]:
    for path, part in model.named_modules():
        for name, value in vars(part).items():
            if isinstance(value, Tensor) and value.is_meta and not hasattr(part, "_hf_hook"):
                yield f"left {path}.{name} without memory"
    saved = {name.rpartition(model.base_model_prefix + ".")[2] for name in stored.names}
    computed = {
        name: buffer
        for name, buffer in model.named_buffers()
        if name.rpartition(model.base_model_prefix + ".")[2] not in saved and not buffer.is_meta
    }
    first = _built_buffers(model) if computed else {}
    unlike = [name for name in computed if name in first and not _same(computed[name].cpu(), first[name], 0.01)]
    # Again, because what is drawn at random or left empty on purpose cannot be compared.
    second = _built_buffers(model, skipped_draws=1) if unlike else {}
    yield from (f"left {name} uninitialized" for name in unlike if _same(first[name], second[name]))


def _built_buffers(model: PreTrainedModel, skipped_draws: int = 0) -> dict[str, Tensor]:
    def build() -> dict[str, Tensor]:
        with sandbox(type(model)) as budget, parameters_on_meta():
            budget.left = None
            torch.rand(skipped_draws)
            return dict(type(model)(copy.deepcopy(model.config)).named_buffers())

    return isolated(build)


def _same(one: Tensor, other: Tensor, tolerance: float = 0.0) -> bool:
    return one.shape == other.shape and torch.allclose(
        one.double(), other.to(one.dtype).double(), tolerance, 0, equal_nan=True
    )
