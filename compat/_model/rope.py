"""Rotary settings, read from any release's spelling into that of 5.x."""

from __future__ import annotations

from typing import Any, Mapping

FULL, SLIDING = "full_attention", "sliding_attention"
# The names that 4.x gives to what 5.x keeps in `rope_parameters`.
THETA = ("rope_theta", "rotary_emb_base", "global_rope_theta")
SLIDING_THETA = ("rope_local_base_freq", "local_rope_theta")
ROTATED_SHARE = ("partial_rotary_factor", "rotary_pct")
ORIGINAL_LENGTH = "original_max_position_embeddings"
DEFAULT_THETA = 10000.0
# These have a rotary embedding on releases where no setting says so.
_ALWAYS_ROTARY = ("llama", "open-llama", "falcon", "gptj", "codegen", "roformer")


def read_rope(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The settings of each type of layer. FULL stands for every layer that is not named. Empty without RoPE."""
    if values.get("alibi"):
        return {}
    given = values.get("rope_parameters")
    if given and any(isinstance(entry, Mapping) for entry in given.values()):
        return {kind: _completed(entry, values) for kind, entry in given.items() if isinstance(entry, Mapping)}
    nested = values.get("attn_config") or {}  # DBRX
    theta = first_of(values, THETA) or nested.get("rope_theta")
    is_rotary = values.get("model_type") in _ALWAYS_ROTARY or values.get("position_embedding_type") == "rotary"
    if not (given or theta or is_rotary):
        return {}
    found = {FULL: _completed({"rope_theta": theta, **(given or values.get("rope_scaling") or {})}, values)}
    if not given and first_of(values, SLIDING_THETA):
        found[SLIDING] = _completed({"rope_theta": first_of(values, SLIDING_THETA)}, values)
    return found


def first_of(values: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((values[name] for name in names if values.get(name) is not None), None)


def _completed(entry: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    rope = {name: value for name, value in entry.items() if value is not None and name != "type"}
    kind = entry.get("rope_type") or entry.get("type") or "default"
    # Phi-3 called long RoPE "su" and "yarn", and Qwen2-VL called the default "mrope".
    rope["rope_type"] = "longrope" if "long_factor" in rope else "default" if kind == "mrope" else kind
    rope["rope_theta"] = float(rope.get("rope_theta") or first_of(values, THETA) or DEFAULT_THETA)
    share = rope.pop("partial_rotary_factor", first_of(values, ROTATED_SHARE))
    if share not in (None, 1):
        rope["partial_rotary_factor"] = share
    if rope["rope_type"] in ("llama3", "yarn", "longrope"):
        length = values.get(ORIGINAL_LENGTH) or rope.get(ORIGINAL_LENGTH) or values.get("max_position_embeddings")
        rope.update({ORIGINAL_LENGTH: length} if length else {})
    return rope
