"""The transformers model inside PEFT, `torch.compile` and data-parallel wrappers."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import PreTrainedModel

from ..errors import InputError


def unwrap(model: nn.Module) -> PreTrainedModel:
    inner: nn.Module | None = model
    while not isinstance(inner, PreTrainedModel):
        children = inner._modules if isinstance(inner, nn.Module) else {}
        name = next((name for name in ("_orig_mod", "module", "base_model", "model") if name in children), None)
        if name is None or (name in ("base_model", "model") and not hasattr(inner, "peft_config")):
            raise InputError(f"model must be a transformers model, not a {type(model).__name__}.")
        inner = children[name]
    return inner


def unwrap_if_wrapped(module: Any) -> PreTrainedModel:
    """A layer, or a model in no wrapper, is given back as it is."""
    children = module._modules
    if "_orig_mod" in children or isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrap_if_wrapped(module._orig_mod if "_orig_mod" in children else module.module)
    return unwrap(module) if "base_model" in children and hasattr(module, "peft_config") else module


def has_virtual_tokens(model: nn.Module) -> bool:
    """Whether a prompt-learning adapter is active."""
    return bool(getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False))


def has_invocation_tokens(model: nn.Module) -> bool:
    """Whether the active adapter acts only after certain tokens, which it looks for in each call's input."""
    return bool(getattr(getattr(model, "active_peft_config", None), "alora_invocation_tokens", None))


class WeightInfo(NamedTuple):
    """What can change on a model without a change to its config."""

    device: torch.device | None  # where inputs go; None if hooks move them, as for offloaded weights
    dtype: torch.dtype
    vocabulary: int | None


def embedding_weight(model: PreTrainedModel) -> torch.Tensor | None:
    try:
        weight = getattr(model.get_input_embeddings(), "weight", None)
    except NotImplementedError:  # upstream's word for a model with no table of tokens
        return None
    return weight if isinstance(weight, torch.Tensor) and weight.dim() == 2 and weight.is_floating_point() else None


def find_embedding_path(model: PreTrainedModel) -> tuple[str, ...]:
    """The names of the modules that lead to the table of tokens, for `weight_info`. Empty if there is none."""
    if embedding_weight(model) is None:
        return ()
    own = model.get_input_embeddings()
    return next((tuple(name.split(".")) for name, part in model.named_modules() if part is own), ())


def weight_info(model: PreTrainedModel, path: tuple[str, ...] = ()) -> WeightInfo:
    """`model` is already unwrapped. Following `path` is ten times as fast as asking upstream for the embeddings."""
    part = model
    for name in path:
        part = None if part is None else part._modules.get(name)
    table = part._parameters.get("weight") if path and part is not None else None
    if table is None or not table.dtype.is_floating_point:
        table = embedding_weight(model)
    weight = next(item for item in model.parameters() if item.is_floating_point()) if table is None else table
    device = weight.device
    return WeightInfo(
        None if device.type == "meta" else device, weight.dtype, None if table is None else table.shape[0]
    )


def is_headless(model: PreTrainedModel) -> bool:
    """For releases to 3.0, whose outputs have no names."""
    from transformers.modeling_auto import MODEL_MAPPING

    return model.base_model is model and isinstance(model, tuple(MODEL_MAPPING.values()))
