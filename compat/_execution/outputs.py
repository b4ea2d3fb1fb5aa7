"""Reading what upstream's `forward` returns, whether it is a tuple or a named output."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Sequence

from torch import Tensor

from .._kv.layouts import strip_encoder_output
from .route import CACHE_KEYWORDS, ForwardSignature

if TYPE_CHECKING:
    from transformers.utils import ModelOutput


class CallOutput(NamedTuple):
    main: Tensor  # the first output other than the loss
    main_name: str | None  # "logits", "last_hidden_state" and so on; None if a tuple gave no name
    loss: Tensor | None
    hidden_states: tuple[Tensor, ...] | None
    attentions: tuple[Tensor, ...] | None
    cache: object
    encoder_states: Tensor | None
    native: object


def read_named(output: ModelOutput, signature: ForwardSignature) -> CallOutput:
    fields = dict(output.items())
    loss = fields.pop("loss", None)
    name = "logits" if "logits" in fields else next(key for key, item in fields.items() if isinstance(item, Tensor))
    prefix = "decoder_" if signature.seq2seq else ""
    return CallOutput(
        fields[name],
        name,
        loss,
        _if_complete(fields.get(prefix + "hidden_states")),
        _if_complete(fields.get(prefix + "attentions")),
        fields.get(cache_field(fields) or ""),
        fields.get("encoder_last_hidden_state"),
        output,
    )


def cache_field(output: ModelOutput) -> str | None:
    """The field of a named output that holds its cache. One of a name not yet known is told by its type."""
    names = output.keys()
    for name in CACHE_KEYWORDS:
        if name in names:
            return name
    return next((name for name in names if hasattr(output[name], "get_seq_length")), None)


def read_tuple(output: Sequence[Any], has_loss: bool, encoder_states: Tensor | None) -> CallOutput:
    """Releases to 3.0 leave out whatever was not asked for, so each part is told by its shape."""
    main, *rest = output[1:] if has_loss else output
    # An encoder-decoder appends its encoder's outputs, which start with the encoder's states.
    rest = rest[: next((i for i, part in enumerate(rest) if part is encoder_states), len(rest))]
    groups = [part for part in rest if isinstance(part, (list, tuple)) and part]

    def group_of(dims: int) -> Sequence[Tensor] | None:
        fitting = (group for group in groups if all(isinstance(item, Tensor) and item.dim() == dims for item in group))
        return next((group for group in fitting if len(group[0]) == len(main)), None)

    hidden_states, attentions = group_of(3), group_of(4)
    cache = next((group for group in groups if group is not hidden_states and group is not attentions), None)
    has_span_logits = bool(rest) and isinstance(rest[0], Tensor) and rest[0].shape == main.shape and main.dim() == 2
    return CallOutput(
        main,
        "start_logits" if has_span_logits else None,
        output[0] if has_loss else None,
        _if_complete(hidden_states),
        _if_complete(attentions),
        strip_encoder_output(cache),
        encoder_states,
        output,
    )


def _if_complete(group: Sequence[Tensor | None] | None) -> tuple[Tensor, ...] | None:
    """Layers without attention may give None; a group of nothing else means that it was not recorded."""
    return (tuple(item for item in group if item is not None) or None) if group else None
