"""The parts of a model, wherever its family and release nest them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Sequence

from torch import Tensor, nn

from .._model.wrappers import unwrap
from ..errors import InputError, UnsupportedError

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from transformers.utils import ModelOutput

_TOWARD_TEXT = ("thinker", "language_model", "text_model", "text_decoder", "decoder", "llm")
_BODIES = ("model", "transformer")
_LAYER_LISTS = ("layers", "h", "block", "blocks", "layer")
_NOT_SELF_ATTENTION = re.compile(r"cross|enc.*(attn|attention)", re.IGNORECASE)
_MLPS = ("mlp", "feed_forward", "block_sparse_moe", "ffn", "ff", "moe", "mlp_block", "DenseReluDense")


def language_model(model: nn.Module) -> PreTrainedModel:
    """Find a model's text stack without its head, such as the `LlamaModel` in a LLaVA.

    Args:
        model: A transformers model, wrapped or not.

    Returns:
        The model's own submodule. Of an encoder-decoder, the decoder.

    Raises:
        InputError: `model` is not a transformers model.
    """
    current = unwrap(model)
    while not any(isinstance(current._modules.get(name), nn.ModuleList) for name in _LAYER_LISTS):
        # Children are read directly: properties of these names come and go with the releases.
        names = (*_TOWARD_TEXT, getattr(current, "base_model_prefix", ""), *_BODIES)
        children = (current._modules.get(name) for name in names)
        inner = next((child for child in children if child is not None and _is_stack(child)), None)
        if inner is None:
            break
        current = inner
    return current


def decoder_layers(model: nn.Module) -> nn.ModuleList:
    """Find the layers of a model's text stack.

    Args:
        model: A transformers model, wrapped or not.

    Returns:
        The model's own list, so that an assignment replaces a layer.

    Raises:
        InputError: `model` is not a transformers model.
        UnsupportedError: The model has no single list of layers.
    """
    level = [language_model(model)]
    while level:
        lists = [owner._modules.get(name) for owner in level for name in _LAYER_LISTS]
        found = next((item for item in lists if isinstance(item, nn.ModuleList)), None)
        if found is not None:
            return found
        level = [child for owner in level for child in owner.children() if not isinstance(child, nn.ModuleList)]
    raise UnsupportedError(f"{type(unwrap(model)).__name__} keeps its layers in no one list.")


def attention_layers(model: nn.Module) -> list[nn.Module | None]:
    """Find each decoder layer's self-attention module.

    Args:
        model: A transformers model, wrapped or not.

    Returns:
        An entry for each layer, in order. It is None for a layer without attention, such as a hybrid's Mamba layer.

    Raises:
        InputError: `model` is not a transformers model.
        UnsupportedError: The model has no single list of layers.
    """
    return [attention_in(layer) for layer in decoder_layers(model)]


def attention_in(module: nn.Module) -> nn.Module | None:
    """The innermost module of that kind: T5 and GPT-Neo wrap theirs in another."""
    for name, child in module.named_children():
        if not _NOT_SELF_ATTENTION.search(f"{name} {type(child).__name__}"):
            found = attention_in(child) or (child if _is_attention(child) else None)
            if found is not None:
                return found
    return None


def _is_attention(module: nn.Module) -> bool:
    names = [owner.__name__ for owner in type(module).__mro__]
    is_named = any(re.search(r"Attention2?$|Attn$|MLA$", name) for name in names)
    return is_named and next(module.parameters(), None) is not None  # TorchScript and kernels add modules with none


def mlp_in(layer: nn.Module) -> nn.Module | None:
    found = ((path.split("."), module) for path, module in layer.named_modules())
    return next((module for path, module in found if path[-1] in _MLPS and not {*path[:-1]} & {*_MLPS}), None)


def _is_stack(module: nn.Module) -> bool:
    """A head may be called `decoder` too."""
    return any(isinstance(part, nn.ModuleList) for part in module.modules())


def layer_output(result: Tensor | Sequence[object] | ModelOutput) -> Tensor:
    """Take the hidden states from what a layer or an attention module returned.

    Args:
        result: A tensor, or a tuple that starts with one.

    Returns:
        That tensor.

    Raises:
        InputError: `result` is neither.
    """
    first = result[0] if isinstance(result, (tuple, list)) or hasattr(result, "to_tuple") else result
    if not isinstance(first, Tensor):
        raise InputError(f"A layer returns a tensor, or a tuple that starts with one, not {type(result).__name__}.")
    return first
