"""Hooks that fix the extra outputs of early encoder-decoders. They go on a clone, never on the caller's model."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Callable

import torch
from torch import Tensor

from .outputs import CallOutput

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def fix_t5_attentions(model: PreTrainedModel) -> None:
    """Asked for attentions, T5 2.9 and 2.10 hands its later layers the first one's weights as their position bias."""
    for block in getattr(getattr(model, "decoder", None), "block", ())[:1]:
        block.register_forward_hook(lambda _, args, output: (*output[:4], output[-1], output[-1]))


def with_every_hidden_state(model: PreTrainedModel, call: Callable[[], CallOutput]) -> CallOutput:
    """BART's decoder leaves out the embeddings on 2.8, and its last layer from 2.9 to 4.0."""
    decoder = model.base_model.decoder
    seen: list[Tensor] = []
    with ExitStack() as hooks:
        first_layer = decoder.layers[0]
        hooks.enter_context(first_layer.register_forward_pre_hook(lambda _, args: seen.append(args[0].transpose(0, 1))))
        hooks.enter_context(decoder.register_forward_hook(lambda _, args, output: seen.append(output[0])))
        result = call()
    (first, last), given = seen, result.hidden_states or ()
    return result._replace(hidden_states=(*given, last) if torch.equal(given[0], first) else (first, *given))
