"""Weights that the checkpoint holds but upstream did not load, and those that would stay random."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING, Iterable

import torch
from torch import nn

from .._model.wrappers import embedding_weight
from .._probes.versions import versions
from ..errors import InputError
from .weights import StoredWeights

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# T5 was trained without this bias, but checkpoints carry random values for it, and releases to 3.5 add them.
_T5_STRAY_BIAS = "EncDecAttention.relative_attention_bias"
# Levels of nesting that releases add and remove, such as the `vision_model` inside a CLIP tower.
_WRAPPERS = frozenset({"model", "vision_model", "text_model", "language_model"})


def fill_missing_weights(
    model: PreTrainedModel, missing: Iterable[str], stored: StoredWeights, is_tied: bool, new_head: bool
) -> None:
    """`missing` is upstream's list, and `is_tied` whether the checkpoint's head may be its embeddings."""
    prefix = model.base_model_prefix + "."

    def short(name: str) -> str:
        return name[len(prefix) :] if name.startswith(prefix) else name

    absent = {short(name) for name in missing}
    head = getattr(model.get_output_embeddings(), "weight", None)
    left = []
    for weight, names in _parameters(model):
        if _T5_STRAY_BIAS in names[0] and model.config.model_type == "t5":
            weight.data.zero_()
        elif absent.issuperset(map(short, names)) or (weight is head and _is_never_reported_missing(model, names)):
            if not _fill(weight, names, stored) and not (weight is head and is_tied and _tie_head(model)):
                left.append(names[0])
        elif len(names) > 1 and weight.dim() == 1 and not (stored.are_pickles and weight.ne(0).any()):
            # 4.43 to 4.50 tie RoBERTa's bias to the copy that was not loaded. A pickle is reread only if that shows.
            _fill(weight, names, stored)
    # Early BERTs have a pooler that their heads do not use.
    left = [name for name in left if "pooler" not in name]
    if new_head and model.base_model is not model:
        left = [name for name in left if name.startswith(prefix)]
    if left:
        raise InputError(
            f"{stored.checkpoint.name} has no weights for {', '.join(left[:3])}{' and others' * (len(left) > 3)} of "
            f"{type(model).__name__} with {versions}, so they would stay random."
        )


def tie_absent(model: PreTrainedModel, stored: StoredWeights) -> None:
    """With remote code, 5.3 takes a tied weight for loaded, and leaves it as uninitialized memory."""
    for target, source in model.get_expanded_tied_weights_keys(all_submodels=True).items():
        if not any(target == name or target.endswith("." + name) for name in stored.names):
            owner, _, attribute = target.rpartition(".")
            setattr(model.get_submodule(owner), attribute, model.get_parameter_or_buffer(source))


def _parameters(model: PreTrainedModel) -> list[tuple[nn.Parameter, list[str]]]:
    """Each trainable weight with all its names."""
    found: dict[nn.Parameter, list[str]] = defaultdict(list)
    for name, tensor in model.state_dict(keep_vars=True).items():
        if isinstance(tensor, nn.Parameter) and tensor.requires_grad:
            found[tensor].append(name)
    return list(found.items())


def _is_never_reported_missing(model: PreTrainedModel, names: list[str]) -> bool:
    """To 4.30, classes tell upstream never to report their head, in case it is tied."""
    patterns = getattr(model, "_keys_to_ignore_on_load_missing", None) or getattr(
        model, "authorized_missing_keys", None
    )
    return len(names) == 1 and any(re.search(pattern, names[0]) for pattern in patterns or ())


def _fill(weight: nn.Parameter, names: list[str], stored: StoredWeights) -> bool:
    """Copy the one stored tensor that has this weight's name, whatever the nesting."""
    wanted = {_unnested(name) for name in names}
    sources = [name for name in names if name in stored.names][:1]
    sources = sources or [name for name in stored.names if _unnested(name) in wanted]
    if len(sources) != 1:
        return False
    tensor = stored.tensor(sources[0])
    if tensor.shape != weight.shape:
        return False
    if weight.device.type == "meta":  # offloaded, so it is right only if upstream knew the name
        return sources[0] in names
    with torch.no_grad():
        weight.copy_(tensor)
    return True


def _unnested(name: str) -> tuple[str, ...]:
    return tuple(part for part in name.split(".") if part not in _WRAPPERS)


def _tie_head(model: PreTrainedModel) -> bool:
    """4.x leaves `tie_word_embeddings` out of a config where it is true, and 5.x no longer takes that for granted."""
    head, table = model.get_output_embeddings(), embedding_weight(model)
    if table is None or table.shape != head.weight.shape:
        return False
    head.weight = table
    return True
