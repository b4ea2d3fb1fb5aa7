"""`describe`: a model's geometry, in the same words on every release."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Mapping

import torch
from torch import nn

from .._model import configs
from .._model.rope import FULL, SLIDING, first_of, read_rope
from .._model.wrappers import unwrap, weight_info
from ..errors import InputError

_NESTED = ("thinker_config", "decoder", "text_config", "llm_config", "language_config")
_WINDOW = ("local_attention", "sliding_window", "attention_window_size")


@dataclass(frozen=True)
class Description:
    """Of the text decoder. None stands for what the model does not have, such as heads in a Mamba."""

    num_layers: int | None
    num_heads: int | None
    num_kv_heads: int | None
    head_dim: int | None
    hidden_size: int | None
    max_positions: int | None
    sliding_window: int | None
    """None unless some layer slides."""
    rope: dict[str, Any] | None
    """With `rope_theta` and `rope_type`, and whatever else that type needs."""
    sliding_rope: dict[str, Any] | None
    """That of the sliding layers, which is `rope` unless the model gives them their own."""
    dtype: torch.dtype | None
    """A model's is that of its weights. A config's is None unless it names one."""


def describe(model_or_config: Any) -> Description:
    """Takes a model, wrapped or not, a config, or the dict in a config.json."""
    model = unwrap(model_or_config) if isinstance(model_or_config, nn.Module) else None
    config = model_or_config if model is None else model.config
    if not (configs.is_config(config) or isinstance(config, Mapping)):
        raise InputError(f"describe takes a model or a config, not a {type(config).__name__}.")
    outer = _values(config)
    values = _text_values(outer)
    if model is not None and not hasattr(config, "convert_rope_params_to_dict"):
        values.pop("rope_parameters", None)  # a 4.x model runs without them, whatever its config has picked up
    rope = copy.deepcopy(read_rope(values))
    heads, hidden = _number(values, configs.HEADS), _number(values, (*configs.HIDDEN, "n_embed"))
    window = _sliding_window(values)
    return Description(
        num_layers=_number(values, configs.LAYERS),
        num_heads=heads,
        num_kv_heads=_kv_heads(values) or heads,
        head_dim=_number(values, configs.HEAD_DIM) or (hidden // heads if hidden and heads else None),
        hidden_size=hidden,
        # T5's positions are relative. Only early releases give it an `n_positions`, which nothing reads.
        max_positions=None if "d_kv" in values else _number(values, configs.POSITIONS),
        sliding_window=window,
        rope=rope.get(FULL) or next(iter(rope.values()), None),
        sliding_rope=rope.get(SLIDING, rope.get(FULL)) if window else None,
        dtype=_dtype(outer, values) if model is None else weight_info(model).dtype,
    )


def _values(config: Any) -> dict[str, Any]:
    if isinstance(config, Mapping):
        return dict(config)
    stored = {"model_type": config.model_type, **vars(config)}
    aliases = {alias: stored[name] for alias, name in getattr(config, "attribute_map", {}).items() if name in stored}
    parts = {"attn_config": vars(stored["attn_config"])} if configs.is_config(stored.get("attn_config")) else {}
    return {**aliases, **stored, **parts}


def _text_values(values: dict[str, Any]) -> dict[str, Any]:
    for name in _NESTED:
        if isinstance(values.get(name), Mapping) or configs.is_config(values.get(name)):
            return _text_values(_values(values[name]))
    return values


def _number(values: Mapping[str, Any], names: tuple[str, ...]) -> int | None:
    return next((values[name] for name in names if type(values.get(name)) is int and values[name] > 0), None)


def _kv_heads(values: Mapping[str, Any]) -> int | None:
    if values.get("multi_query") and not values.get("new_decoder_architecture"):  # Falcon and GPTBigCode
        return 1
    return _number(values.get("attn_config") or {}, ("kv_n_heads",)) or _number(values, configs.KV_HEADS)


def _sliding_window(values: Mapping[str, Any]) -> int | None:
    if "local" in (values.get("attention_layers") or ()):  # GPT-Neo
        return _number(values, ("window_size",))
    if values.get("layer_types"):
        slides = any("sliding" in kind for kind in values["layer_types"])
    else:  # Qwen2's layers slide from `max_window_layers` on
        first = values.get("max_window_layers") or 0
        slides = values.get("use_sliding_window", True) and first < (_number(values, configs.LAYERS) or 1)
    return _number(values, _WINDOW) if slides else None


def _dtype(*levels: Mapping[str, Any]) -> torch.dtype | None:
    for values in levels:
        named = first_of(values, ("torch_dtype", "dtype"))
        dtype = getattr(torch, named.replace("torch.", ""), None) if isinstance(named, str) else named
        if isinstance(dtype, torch.dtype):
            return dtype
    return None
