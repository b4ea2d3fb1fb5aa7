"""Rotary settings for 4.x, which knows no `rope_parameters`, and gained the older settings one by one."""

from __future__ import annotations

from typing import Any

from .._model import rope
from .._probes.rope import has_rope_function, unread_settings, yarn_ignores_factor
from .known_settings import KnownSettings, ignored_setting

_SET_APART = ("rope_theta", "rope_type", "partial_rotary_factor")


def translate_rope(values: dict[str, Any], code: KnownSettings) -> None:
    if hasattr(code.config_class, "convert_rope_params_to_dict") or "rope_parameters" in code.config:
        share = (values.get("rope_parameters") or {}).get("partial_rotary_factor")
        if share and "rotary_pct" in code.config:
            values["rotary_pct"] = share  # GPT-NeoX to 5.4 puts this setting's default over the saved value
        return
    by_layer = rope.read_rope(values)
    is_new = values.pop("rope_parameters", None) is not None
    if not by_layer:
        return
    full = by_layer.get(rope.FULL) or next(iter(by_layer.values()))
    sliding = by_layer.get(rope.SLIDING, full)
    wanted = (
        (rope.THETA, full["rope_theta"], rope.DEFAULT_THETA),
        (rope.SLIDING_THETA, sliding["rope_theta"], full["rope_theta"]),
        (rope.ROTATED_SHARE, full.get("partial_rotary_factor", 1.0), 1.0),
    )
    for spellings, value, built_in in wanted:
        known = [name for name in spellings if name in code.config or name in code.model]
        if not known and value != built_in:
            raise ignored_setting(code, f"{spellings[0]}={value}")
        if is_new:
            values.update(dict.fromkeys(known, value))
    if sliding is not full and sliding["rope_type"] not in ("default", full["rope_type"]):
        raise ignored_setting(code, f"rope_type={sliding['rope_type']!r} in its sliding layers")
    scaling = _scaling(full, values, code)
    if is_new or full["rope_type"] == "yarn" or (scaling and "ROPE_INIT_FUNCTIONS" not in code.model):
        values["rope_scaling"] = scaling


def _scaling(full: dict[str, Any], values: dict[str, Any], code: KnownSettings) -> dict[str, Any] | None:
    kind = full["rope_type"]
    scaling = {name: value for name, value in full.items() if name not in _SET_APART}
    if kind == "default":
        return {**scaling, "type": "default", "rope_type": "default"} if scaling else None
    is_shared = "ROPE_INIT_FUNCTIONS" in code.model  # or else the model computes its own
    if not (has_rope_function(kind) if is_shared else kind in code.quoted and "rope_scaling" in code.model):
        raise ignored_setting(code, f"rope_type={kind!r}")
    limit = values.get("max_position_embeddings")
    length = scaling.get(rope.ORIGINAL_LENGTH)
    if kind == "longrope" and length:  # Phi-3 keeps it beside the scaling, and refuses it inside
        values[rope.ORIGINAL_LENGTH] = scaling.pop(rope.ORIGINAL_LENGTH)
    elif kind == "yarn" and length == limit:  # which is its default
        scaling.pop(rope.ORIGINAL_LENGTH, None)
    elif (
        kind == "yarn"
        and length
        and limit
        and scaling["factor"] != limit / length
        and is_shared
        and yarn_ignores_factor()
    ):
        raise ignored_setting(
            code, f"a YaRN factor of {scaling['factor']}, not {limit / length:g}", "Use 4.56 or later."
        )
    unread = sorted((unread_settings(kind, scaling) if is_shared else set(scaling)) - code.model)
    if unread:
        raise ignored_setting(code, f"{kind} RoPE with {unread[0]}={scaling[unread[0]]!r}")
    if "factor" in scaling:
        scaling["factor"] = float(scaling["factor"])  # 4.31 to 4.42 refuse an integer
    # Configs that check the scaling themselves, as all do to 4.42, want `type` and no key more.
    return {**scaling, "type": kind, **({} if "_rope_scaling_validation" in code.config else {"rope_type": kind})}
