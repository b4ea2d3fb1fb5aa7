"""The arguments of `TrainingArguments` whose values changed with their names."""

from __future__ import annotations

import inspect
from typing import Any, Callable, Iterable

from .._model.signatures import Signature
from .._probes.versions import versions
from ..changes.records import CHANGES
from ..errors import InputError, UnsupportedError

# As a share, this is all the steps. As `warmup_steps`, 1.0 would be one step.
_ALMOST_ONE = 1 - 2**-53


def fit_training_arguments(keywords: dict[str, Any], signature: Signature, function: Callable[..., object]) -> None:
    _fit_warmup(keywords, signature, function)
    if "group_by_length" in signature.keywords and "train_sampling_strategy" not in signature.keywords:
        strategy = keywords.pop("train_sampling_strategy", "random")
        if strategy not in ("random", "group_by_length"):
            raise _refusal("train_sampling_strategy", "group-by-length")
        _merge(keywords, "group_by_length", strategy == "group_by_length" or None)
    folded = {
        "group_by_length": ("train_sampling_strategy", "group_by_length"),
        "adafactor": ("optim", "adafactor"),
        "include_inputs_for_metrics": ("include_for_metrics", ["inputs"]),
    }
    for old, (new, value) in folded.items():
        if old not in signature.keywords and new in signature.keywords and keywords.pop(old, False):
            _merge(keywords, new, value)
    for name in ("dispatch_batches", "split_batches"):
        if name in keywords and name not in signature.keywords and "accelerator_config" in signature.keywords:
            config = keywords.get("accelerator_config") or {}
            if not isinstance(config, dict):
                raise InputError(f"Put {name} in accelerator_config, since both are given.")
            value = keywords.pop(name)
            keywords["accelerator_config"] = config if value is None else {**config, name: value}
    if "logging_dir" in keywords and "logging_dir" not in signature.keywords:
        reporters = keywords.get("report_to", "all")
        if keywords.pop("logging_dir") and (reporters is None or {"all", "tensorboard"} & _as_set(reporters)):
            raise _refusal("logging_dir", "warmup-ratio")


def _fit_warmup(keywords: dict[str, Any], signature: Signature, function: Callable[..., object]) -> None:
    """A count wins over a share, as it did while there were two keywords."""
    steps, share = keywords.get("warmup_steps") or 0, keywords.get("warmup_ratio") or 0
    if not 0 <= share <= 1:
        raise InputError(f"warmup_ratio must lie between 0 and 1, not {share}.")
    keywords.pop("warmup_ratio", None)
    if steps >= 1 or steps < 0:
        keywords["warmup_steps"] = int(steps) if steps >= 1 else steps
        return
    keywords.pop("warmup_steps", None)
    share = steps or share
    if share and _takes_share(function):
        keywords["warmup_steps"] = min(share, _ALMOST_ONE)
    elif share and "warmup_ratio" in signature.keywords:
        keywords["warmup_ratio"] = share
    elif share:
        raise UnsupportedError(f"With {versions} a warm-up is a number of steps, not a share. Use 4.4 or later.")


def _takes_share(function: Callable[..., object]) -> bool:
    """From 5.0 `warmup_steps` is declared as a float."""
    field = getattr(function, "__dataclass_fields__", {}).get("warmup_steps")
    parameter = inspect.signature(function).parameters.get("warmup_steps")
    return "float" in str(field.type if field else getattr(parameter, "annotation", ""))


def _merge(keywords: dict[str, Any], name: str, value: object) -> None:
    if value is not None and keywords.setdefault(name, value) != value:
        raise InputError(f"{name}={keywords[name]!r} contradicts another keyword, which asks for {value!r}.")


def _as_set(value: str | Iterable[str]) -> set[str]:
    return {value} if isinstance(value, str) else set(value)


def _refusal(name: str, change: str) -> UnsupportedError:
    return UnsupportedError(f"TrainingArguments cannot keep the effect of {name}= with {versions}. {CHANGES[change]}")
