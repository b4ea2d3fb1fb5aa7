"""Values of a model's config, under whichever name its family and release use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, Iterator, Mapping, NamedTuple, Union

from ..changes.keywords import spellings

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig, PreTrainedModel

# A config object, or the dict that stands for one in a config.json.
ConfigLike = Union["PreTrainedConfig", Dict[str, Any]]

LAYERS = ("decoder_layers", "num_decoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers")
HEADS = ("decoder_attention_heads", "num_attention_heads", "n_head", "n_heads", "num_heads")
KV_HEADS = ("num_key_value_heads", "num_kv_heads")
HIDDEN = ("hidden_size", "d_model", "n_embd")
HEAD_DIM = ("head_dim", "d_kv")
WINDOW = ("sliding_window", "window_size", "attention_chunk_size", "attention_window_size")
POSITIONS = ("max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len", "n_ctx")
_TEXT_PARTS = ("thinker_config", "decoder", "text_config", "llm_config", "language_config")


class Geometry(NamedTuple):
    """The shape of a cache, apart from its batch and length. None stands for "not known"."""

    layers: int | None
    heads: int | None
    head_dim: int | None


def is_config(value: object) -> bool:
    return hasattr(type(value), "model_type") and hasattr(value, "to_dict")


def stored(config: ConfigLike) -> dict[str, Any]:
    """The config's own entries, not copied. From 5.14, attribute access fails for a setting that differs by layer."""
    return config if isinstance(config, dict) else vars(config)


def text_config(config: ConfigLike) -> ConfigLike:
    """The part of a composite config that describes the text decoder."""
    entries = stored(config)
    for name in _TEXT_PARTS:
        part = entries[name] if name in entries else getattr(config, name, None)
        if part is not config and (isinstance(part, dict) or is_config(part)):
            return text_config(part)
    return config


def nested_configs(config: PreTrainedConfig) -> Iterator[PreTrainedConfig]:
    """The config, and those in it at any depth."""
    yield config
    for part in vars(config).values():
        if part is not config and is_config(part):
            yield from nested_configs(part)


def values_of(config: ConfigLike) -> dict[str, Any]:
    """A new dict of the stored entries, each also under its aliases."""
    if isinstance(config, dict):
        return dict(config)
    entries = {"model_type": config.model_type, **vars(config)}
    aliases = {alias: entries[name] for alias, name in getattr(config, "attribute_map", {}).items() if name in entries}
    return {**aliases, **entries}


def own_setting(config: ConfigLike, names: tuple[str, ...]) -> int | None:
    """The first of `names` that holds a positive integer."""
    entries = stored(config)
    for name in names:
        value = entries[name] if name in entries else getattr(config, name, None)
        if type(value) is int and value > 0:
            return value
    return None


def setting(config: ConfigLike, names: tuple[str, ...]) -> int | None:
    """`own_setting` of the text decoder."""
    return own_setting(text_config(config), names)


def first_of(values: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((values[name] for name in names if values.get(name) is not None), None)


def saved_dtype(values: Mapping[str, Any]) -> str | torch.dtype | None:
    """The old spelling wins: with both, an early release has saved the file again and left the new one unread."""
    dtype: str | torch.dtype | None = first_of(values, spellings("dtype")[::-1])
    return dtype


def kv_heads(config: ConfigLike) -> int | None:
    entries = stored(config)
    if entries.get("multi_query") and not entries.get("new_decoder_architecture"):  # Falcon and GPTBigCode
        return 1
    return own_setting(entries.get("attn_config") or {}, ("kv_n_heads",)) or own_setting(config, KV_HEADS)


def geometry(config: ConfigLike) -> Geometry:
    """The cache's shape as the config suggests it. The probe checks each number before it is trusted."""
    heads, hidden = setting(config, HEADS), setting(config, HIDDEN)
    head_dim = setting(config, HEAD_DIM) or (hidden // heads if hidden and heads else None)
    return Geometry(setting(config, LAYERS), kv_heads(text_config(config)) or heads, head_dim)


def keeps_position_offset(model: PreTrainedModel) -> bool:
    """Qwen2-VL and similar models store on the model how far their images shifted the positions."""
    return any("rope_deltas" in vars(part) for part in (model, *model.children()))
