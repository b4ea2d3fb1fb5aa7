"""The table of RoPE functions, as code from 4.43 calls it."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Callable, Mapping

import torch
from torch import Tensor

from ..._layers.description import describe
from ..._model.rope import FULL, read_rope
from ..fixes import mark_used

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


def old_table(table: Mapping[str, Any]) -> dict[str, Any]:
    return {kind: partial(_frequencies, function) for kind, function in {"default": None, **table}.items()}


def _frequencies(
    function: Callable[..., Any] | None,
    config: PreTrainedConfig | None = None,
    device: torch.device | str | None = None,
    seq_len: int | None = None,
    **given: object,
) -> tuple[Tensor, float]:
    mark_used("rope")
    if config is None:  # to 4.48 the sizes may come as keywords
        sizes = {"head_dim": given["dim"], "hidden_size": given["dim"], "num_attention_heads": 1}
        values = {**sizes, "rope_theta": given["base"], "max_position_embeddings": given["max_position_embeddings"]}
        rope = read_rope({**values, "rope_scaling": {"rope_type": given["rope_type"], "factor": given["factor"]}})[FULL]
        config = SimpleNamespace(**values, rope_parameters=rope, standardize_rope_params=lambda: None)
        given = {}
    if function is None:
        rope = config.rope_parameters
        size = int(
            (getattr(config, "head_dim", None) or describe(config).head_dim) * rope.get("partial_rotary_factor", 1)
        )
        frequencies, scale = 1.0 / rope["rope_theta"] ** (torch.arange(0, size, 2).float() / size), 1.0
    else:
        frequencies, scale = function(config, seq_len=seq_len, **given)
    return frequencies if device is None else frequencies.to(device), scale
