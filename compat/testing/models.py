"""Tiny models whose weights follow from their names, so that they are the same on every release."""

from __future__ import annotations

import copy
import re
import zlib
from typing import TYPE_CHECKING, Sequence

import numpy
import torch
import transformers
from torch import Tensor

from .._probes.versions import versions
from ..errors import InputError, UnsupportedError, suggestion
from .families import FAMILIES, TOKENS, VOCABULARY

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# Mixtral's names for its experts before 5.0.
_RESPELLED = {"block_sparse_moe": "mlp", "w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


def tiny_families() -> list[str]:
    """List the families of tiny models that the installed release has.

    Returns:
        Their names, such as "gpt2".
    """
    exported = set(dir(transformers))  # `hasattr` would import each model, and one that fails would hide them all
    return [family for family, (name, _) in FAMILIES.items() if name in exported]


def tiny_model(family: str, model_class: type[PreTrainedModel] | None = None, **settings: object) -> PreTrainedModel:
    """Build a tiny model that has the same weights on every release.

    They are large enough to show a lost prefix or a wrong position, which upstream's initial weights hide.

    Args:
        family: One of `tiny_families()`.
        model_class: Another class of the family than its default, which has a language-model head.
        **settings: Entries of its config, or `attn_implementation`.

    Returns:
        The model, in evaluation mode and with the attention that `from_pretrained` would choose.

    Raises:
        InputError: There is no such family.
        UnsupportedError: This release lacks the family or the attention.
    """
    if family not in FAMILIES:
        raise InputError(f"There is no tiny {family!r}. {suggestion(family, FAMILIES)}")
    default_class, own = FAMILIES[family]
    if not hasattr(transformers, default_class):
        raise UnsupportedError(f"There is no {family} with {versions}.")
    model_class = model_class or getattr(transformers, default_class)
    attention = settings.pop("attn_implementation", None)
    config = model_class.config_class(**copy.deepcopy({**TOKENS, **own, **settings}))
    with torch.random.fork_rng(devices=[]):  # the initial weights are thrown away, and must cost no random numbers
        if hasattr(config, "_attn_implementation"):
            return with_known_weights(model_class._from_config(config, attn_implementation=attention))
        if attention not in (None, "eager"):
            raise UnsupportedError(f"With {versions}, attention can only be 'eager'.")
        return with_known_weights(model_class(config))


def with_known_weights(model: PreTrainedModel) -> PreTrainedModel:
    """Fill a model's weights in place, each from its name.

    Args:
        model: Any transformers model.

    Returns:
        The same model, in evaluation mode.
    """
    vocabulary = getattr(model.config, "vocab_size", None) or VOCABULARY
    for name, weight in model.state_dict(keep_vars=True).items():
        # A frozen table follows from a formula, except Whisper's, which is trained until 4.35.
        if isinstance(weight, torch.nn.Parameter) and (weight.requires_grad or model.config.model_type == "whisper"):
            is_table = weight.dim() == 2 and len(weight) == vocabulary  # tied under names that vary by release
            own_name = ".".join(_RESPELLED.get(part, part) for part in name.split("."))
            weight.data.copy_(_weight("tokens" if is_table else own_name, weight.shape))
    return model.eval()


def _weight(name: str, shape: Sequence[int]) -> Tensor:
    if "EncDecAttention.relative_attention_bias" in name:  # only to 3.5, and zero in effect afterwards
        return torch.zeros(tuple(shape))
    if name.endswith("A_log"):  # a slow decay, so that recurrent state remembers the whole prefix
        return torch.full(tuple(shape), -2.0)
    fused = re.fullmatch(r"(.*experts)\.(gate_up|down)_proj", name)
    if fused:  # from 5.0, one tensor holds what were the weights of each expert
        parts = fused[2].split("_")
        size = (shape[1] // len(parts), shape[2])
        experts = ([_weight(f"{fused[1]}.{i}.{part}_proj.weight", size) for part in parts] for i in range(shape[0]))
        return torch.stack([torch.cat(expert) for expert in experts])
    values = numpy.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    is_scale = len(shape) == 1 and name.endswith("weight")
    return torch.from_numpy(0.25 * values + is_scale)
