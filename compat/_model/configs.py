"""Values of a model's config, under whichever name its family and release use."""

from __future__ import annotations

from typing import Any, NamedTuple

LAYERS = ("decoder_layers", "num_decoder_layers", "num_hidden_layers", "n_layer", "n_layers", "num_layers")
HEADS = ("decoder_attention_heads", "num_attention_heads", "n_head", "n_heads", "num_heads")
KV_HEADS = ("num_key_value_heads", "num_kv_heads")
HIDDEN = ("hidden_size", "d_model", "n_embd")
HEAD_DIM = ("head_dim", "d_kv")
WINDOW = ("sliding_window", "window_size", "attention_chunk_size", "attention_window_size")
POSITIONS = ("max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len", "n_ctx")


class Geometry(NamedTuple):
    """The shape of a cache, apart from its batch and length. None stands for "not known"."""

    layers: int | None
    heads: int | None
    head_dim: int | None


def text_config(config: Any) -> Any:
    """The part of a composite config that describes the text decoder."""
    for name in ("decoder", "text_config"):
        nested = getattr(config, name, None)
        if is_config(nested):
            return nested
    return config


def is_config(value: object) -> bool:
    return hasattr(type(value), "model_type") and hasattr(value, "to_dict")


def setting(config: Any, names: tuple[str, ...]) -> int | None:
    """The first of `names` that holds a number."""
    config = text_config(config)
    stored = vars(config)
    for name in names:
        # Stored values come first: 5.14+ refuses attribute access to a setting that differs by layer.
        value = stored[name] if name in stored else getattr(config, name, None)
        if type(value) is int:
            return value
    return None


def geometry(config: Any) -> Geometry:
    """The cache's shape as the config suggests it. The probe checks each number before it is trusted."""
    heads, hidden = setting(config, HEADS), setting(config, HIDDEN)
    head_dim = setting(config, HEAD_DIM) or (hidden // heads if hidden and heads else None)
    return Geometry(setting(config, LAYERS), setting(config, KV_HEADS) or heads, head_dim)


def keeps_position_offset(model: Any) -> bool:
    """Qwen2-VL and its kin remember on the model how far their images shifted the positions."""
    return hasattr(model, "rope_deltas") or hasattr(model.base_model, "rope_deltas")


class RopeSwitch(NamedTuple):
    """Rotary frequencies that depend on the length of the sequence."""

    threshold: int
    dynamic: bool  # they change with each token past the threshold, not just once

    def regime(self, length: int) -> int:
        """Keys computed at two lengths fit together only if this is the same for both."""
        if length <= self.threshold:
            return 0
        return length if self.dynamic else 1


def rope_switch(config: Any) -> RopeSwitch | None:
    text = text_config(config)
    rope = getattr(text, "rope_parameters", None) or getattr(text, "rope_scaling", None)
    if not isinstance(rope, dict):
        return None
    limit = setting(config, POSITIONS) or 0
    for entry in (rope, *(nested for nested in rope.values() if isinstance(nested, dict))):
        kind = entry.get("rope_type") or entry.get("type") or ""
        if "dynamic" in kind:
            return RopeSwitch(limit, dynamic=True)
        # Phi-3 called long RoPE "su" and "yarn" before 4.43; its factors identify it under any name.
        if "long_factor" in entry:
            name = "original_max_position_embeddings"
            known = [value for value in (setting(config, (name,)), entry.get(name)) if value]
            return RopeSwitch(known[0] if known else limit, dynamic=False)
    return None
