"""Rotary settings, read from any release's spelling into that of 5.x."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from .configs import POSITIONS, ConfigLike, first_of, setting, stored, text_config

FULL, SLIDING = "full_attention", "sliding_attention"
# The names that 4.x gives to what 5.x keeps in `rope_parameters`.
THETA = ("rope_theta", "rotary_emb_base", "global_rope_theta")
SLIDING_THETA = ("rope_local_base_freq", "local_rope_theta")
ROTATED_SHARE = ("partial_rotary_factor", "rotary_pct")
ORIGINAL_LENGTH = "original_max_position_embeddings"
DEFAULT_THETA = 10000.0
# These have a rotary embedding on releases where no setting says so.
_ALWAYS_ROTARY = ("llama", "open-llama", "falcon", "gptj", "codegen", "roformer")


class RopeSwitch(NamedTuple):
    """Rotary frequencies that depend on the length of the sequence."""

    threshold: int
    dynamic: bool  # they change with each token past the threshold, not just once

    def regime(self, length: int) -> int:
        """Keys computed at two lengths fit together only if this is the same for both."""
        if length <= self.threshold:
            return 0
        return length if self.dynamic else 1


def rope_switch(config: ConfigLike) -> RopeSwitch | None:
    values, limit = stored(text_config(config)), setting(config, POSITIONS) or 0
    for entry in _entries(values).values():
        if "dynamic" in _rope_type(entry):
            return RopeSwitch(limit, dynamic=True)
        if _rope_type(entry) == "longrope":
            return RopeSwitch(_original_length(entry, values) or limit, dynamic=False)
    return None


def read_rope(values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The settings of each type of layer. FULL stands for every layer that is not named. Empty without RoPE."""
    is_new = bool(values.get("rope_parameters"))
    theta = first_of(values, THETA) or stored(values.get("attn_config") or {}).get("rope_theta")  # DBRX nests it
    is_rotary = values.get("model_type") in _ALWAYS_ROTARY or values.get("position_embedding_type") == "rotary"
    if values.get("alibi") or not (is_new or theta or is_rotary):
        return {}
    entries = {kind: {"rope_theta": theta, **entry} for kind, entry in _entries(values).items()}
    if not is_new and first_of(values, SLIDING_THETA):
        entries[SLIDING] = {"rope_theta": first_of(values, SLIDING_THETA)}
    return {kind: _completed(entry, values) for kind, entry in entries.items()}


def _entries(values: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """What the config says for each type of layer, as it says it."""
    given = values.get("rope_parameters") or values.get("rope_scaling")
    if not isinstance(given, Mapping):
        return {FULL: {}}
    return {kind: entry for kind, entry in given.items() if isinstance(entry, Mapping)} or {FULL: given}


def _rope_type(entry: Mapping[str, Any]) -> str:
    kind = entry.get("rope_type") or entry.get("type") or "default"
    # Phi-3 called long RoPE "su" and "yarn" before 4.43, and Qwen2-VL called the default "mrope".
    return "longrope" if entry.get("long_factor") is not None else "default" if kind == "mrope" else kind


def _original_length(entry: Mapping[str, Any], values: Mapping[str, Any]) -> int | None:
    return values.get(ORIGINAL_LENGTH) or entry.get(ORIGINAL_LENGTH)


def _completed(entry: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    rope = {name: value for name, value in entry.items() if value is not None and name != "type"}
    rope["rope_type"] = _rope_type(entry)
    rope["rope_theta"] = float(rope.get("rope_theta") or first_of(values, THETA) or DEFAULT_THETA)
    share = rope.pop("partial_rotary_factor", first_of(values, ROTATED_SHARE))
    if share not in (None, 1):
        rope["partial_rotary_factor"] = share
    if rope["rope_type"] in ("llama3", "yarn", "longrope"):
        length = _original_length(rope, values) or values.get("max_position_embeddings")
        rope.update({ORIGINAL_LENGTH: length} if length else {})
    return rope
