"""`describe`: a model's geometry, in the same terms on every release."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Mapping

import torch
from torch import nn

from .._model import configs
from .._model.configs import own_setting, saved_dtype
from .._model.rope import FULL, SLIDING, read_rope
from .._model.wrappers import unwrap, weight_info
from ..errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_WINDOW = ("local_attention", "sliding_window", "attention_window_size")


@dataclass(frozen=True)
class Description:
    """What `describe` returns. None stands for what the model does not have, such as heads in a Mamba.

    Attributes:
        num_layers: The number of decoder layers.
        num_heads: The number of attention heads.
        num_kv_heads: The number of key-value heads.
        head_dim: The size of one head.
        hidden_size: The size of the hidden states.
        max_positions: The limit that the config states.
        sliding_window: None unless some layer slides.
        rope: `rope_theta`, `rope_type` and whatever else that type needs, in the spelling of 5.x.
        sliding_rope: That of the sliding layers, which is `rope` unless the model gives them their own.
        dtype: That of a model's weights, or the one that a config names.
    """

    num_layers: int | None
    num_heads: int | None
    num_kv_heads: int | None
    head_dim: int | None
    hidden_size: int | None
    max_positions: int | None
    sliding_window: int | None
    rope: dict[str, Any] | None
    sliding_rope: dict[str, Any] | None
    dtype: torch.dtype | None


def describe(model_or_config: nn.Module | PreTrainedConfig | Mapping[str, object]) -> Description:
    """Describe a model's text decoder, in the same terms on every release.

    Args:
        model_or_config: A model, wrapped or not, a config, or the dict in a config.json.

    Returns:
        Its sizes, its window, its RoPE settings and its dtype.

    Raises:
        InputError: The argument is none of these.
    """
    model = unwrap(model_or_config) if isinstance(model_or_config, nn.Module) else None
    config = model_or_config if model is None else model.config
    if not (configs.is_config(config) or isinstance(config, Mapping)):
        raise InputError(f"describe takes a model or a config, not a {type(config).__name__}.")
    config = dict(config) if isinstance(config, Mapping) else config
    outer, values = configs.values_of(config), configs.values_of(configs.text_config(config))
    if model is not None and not hasattr(config, "convert_rope_params_to_dict"):
        values.pop("rope_parameters", None)  # a 4.x model runs without them, whatever its config has picked up
    rope = copy.deepcopy(read_rope(values))
    heads, hidden = own_setting(values, configs.HEADS), own_setting(values, (*configs.HIDDEN, "n_embed"))
    window = _sliding_window(values)
    return Description(
        num_layers=own_setting(values, configs.LAYERS),
        num_heads=heads,
        num_kv_heads=configs.kv_heads(values) or heads,
        head_dim=own_setting(values, configs.HEAD_DIM) or (hidden // heads if hidden and heads else None),
        hidden_size=hidden,
        # T5's positions are relative. Only early releases give it an `n_positions`, which nothing reads.
        max_positions=None if "d_kv" in values else own_setting(values, configs.POSITIONS),
        sliding_window=window,
        rope=rope.get(FULL) or next(iter(rope.values()), None),
        sliding_rope=rope.get(SLIDING, rope.get(FULL)) if window else None,
        dtype=_dtype(outer, values) if model is None else weight_info(model).dtype,
    )


def _sliding_window(values: dict[str, Any]) -> int | None:
    if "local" in (values.get("attention_layers") or ()):  # GPT-Neo
        return own_setting(values, ("window_size",))
    if values.get("layer_types"):
        slides = any("sliding" in kind for kind in values["layer_types"])
    else:  # Qwen2's layers slide from `max_window_layers` on
        first = values.get("max_window_layers") or 0
        slides = values.get("use_sliding_window", True) and first < (own_setting(values, configs.LAYERS) or 1)
    return own_setting(values, _WINDOW) if slides else None


def _dtype(*levels: Mapping[str, Any]) -> torch.dtype | None:
    for values in levels:
        named = saved_dtype(values)
        dtype = getattr(torch, named.replace("torch.", ""), None) if isinstance(named, str) else named
        if isinstance(dtype, torch.dtype):
            return dtype
    return None
