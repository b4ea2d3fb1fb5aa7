"""A layer's rotary embeddings, whether the model or the layer itself computes them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

import torch
from torch import Tensor, nn

from .._model import configs
from .._model.shallow_clone import shallow_clone
from .._model.signatures import overrides, read_signature
from .._model.wrappers import unwrap, weight_info
from ..errors import InputError, UnsupportedError
from .replay import record_layer_arguments
from .structure import attention_in, decoder_layers, language_model

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def rotary(model: nn.Module, position_ids: Tensor, layer: int = 0) -> tuple[Tensor, Tensor]:
    """Compute the rotary embeddings that one layer uses at these positions.

    Args:
        model: A transformers model, wrapped or not. It is left as it was.
        position_ids: Integers, as [batch, tokens].
        layer: The layer's index. Gemma 3's sliding layers have embeddings of their own.

    Returns:
        The cosines and the sines, each as [batch, tokens, dim].

    Raises:
        InputError: An argument is wrong.
        UnsupportedError: That layer has no rotary embeddings of this form.
    """
    inner = unwrap(model)
    layers = decoder_layers(inner)
    if not isinstance(position_ids, Tensor) or position_ids.dim() != 2 or position_ids.is_floating_point():
        raise InputError("position_ids must be a tensor of integers with the shape [batch, tokens].")
    if not 0 <= layer < len(layers):
        raise InputError(f"There is no layer {layer}: the model has {len(layers)}.")
    found = rotary_if_any(inner, position_ids, layer)
    if found is None:
        raise UnsupportedError(f"Layer {layer} of {type(inner).__name__} takes no rotary cosines and sines.")
    return found


def rotary_if_any(model: PreTrainedModel, position_ids: Tensor, index: int) -> tuple[Tensor, Tensor] | None:
    stack, layer, weights = language_model(model), decoder_layers(model)[index], weight_info(model)
    positions = position_ids.to(weights.device or position_ids.device)
    if any(name.startswith("rotary_emb") for name in stack._modules):
        # Each position is a row of its own, so that no large mask is built.
        column = positions.reshape(-1, 1)
        inputs = {"input_ids": column * 0, "attention_mask": torch.ones_like(column), "position_ids": column}
        if model.config.is_encoder_decoder:
            size = configs.setting(stack.config, configs.HIDDEN) or 1
            inputs["encoder_hidden_states"] = column.new_zeros(len(column), 1, size, dtype=weights.dtype)
        own = record_layer_arguments(model, stack, inputs)[1][index]
        names = read_signature(*overrides(type(layer), "forward")).positional[1:]
        found = given_rotary({**dict(zip(names, own.args)), **own.keywords}, layer)
        if found is not None and found[0].dim() == 2:  # PhiMoE on 4.x passes a table of every position so far
            return _computed(stack._modules["rotary_emb"], positions, weights.dtype)
        if found is not None:
            cos, sin = (part.reshape(-1, *positions.shape, part.shape[-1])[0] for part in found)
            return cos, sin
    attention = attention_in(layer)  # to 4.47 it may compute its own
    module = None if attention is None else attention._modules.get("rotary_emb")
    return None if module is None else _computed(module, positions, weights.dtype)


def given_rotary(arguments: Mapping[str, Any], module: nn.Module) -> tuple[Tensor, Tensor] | None:
    """Those among the arguments of a layer or of its attention. On 4.x each layer of Gemma 3 gets both kinds."""
    name = "position_embeddings"
    if name + "_local" in arguments:
        name += "_local" if getattr(attention_in(module), "is_sliding", False) else "_global"
    found = arguments.get(name)
    return (found[0], found[1]) if isinstance(found, (tuple, list)) and len(found) == 2 else None


def _computed(module: nn.Module, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    module = shallow_clone(module)  # dynamic RoPE keeps the longest length that it has seen
    like = torch.zeros(1, dtype=dtype, device=positions.device)
    if "position_ids" in read_signature(*overrides(type(module), "forward")).keywords:
        cos, sin = module(like, positions)
        return cos, sin
    cos, sin = (table.reshape(-1, table.shape[-1])[positions] for table in module(like, int(positions.max()) + 1))
    return cos, sin
