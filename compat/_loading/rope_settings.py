"""Rotary settings for 4.x, which knows no `rope_parameters`, and gained the older settings one by one."""

from __future__ import annotations

import inspect
from importlib import import_module
from typing import Any

from .._model import rope
from .known_settings import Vocabulary, cannot, words_of

_FACTOR_FROM_LENGTHS = "factor = config.max_position_embeddings /"  # in YaRN, from 4.51 to 4.55
_SET_APART = ("rope_theta", "rope_type", "partial_rotary_factor")


def translate_rope(values: dict[str, Any], words: Vocabulary) -> None:
    if hasattr(words.config_class, "convert_rope_params_to_dict") or "rope_parameters" in words.config:
        share = (values.get("rope_parameters") or {}).get("partial_rotary_factor")
        if share and "rotary_pct" in words.config:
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
        known = [name for name in spellings if name in words.config or name in words.model]
        if not known and value != built_in:
            raise cannot(words, f"{spellings[0]}={value}")
        if is_new:
            values.update(dict.fromkeys(known, value))
    if sliding is not full and sliding["rope_type"] not in ("default", full["rope_type"]):
        raise cannot(words, f"rope_type={sliding['rope_type']!r} in its sliding layers")
    scaling = _scaling(full, values, words)
    if is_new or full["rope_type"] == "yarn" or (scaling and "ROPE_INIT_FUNCTIONS" not in words.model):
        values["rope_scaling"] = scaling


def _scaling(full: dict[str, Any], values: dict[str, Any], words: Vocabulary) -> dict[str, Any] | None:
    kind = full["rope_type"]
    scaling = {name: value for name, value in full.items() if name not in _SET_APART}
    if kind == "default":
        return {**scaling, "type": "default", "rope_type": "default"} if scaling else None
    code = _code_for(kind, words)
    if code is None:
        raise cannot(words, f"rope_type={kind!r}")
    read, limit = words_of(code), values.get("max_position_embeddings")
    length = scaling.get(rope.ORIGINAL_LENGTH)
    if kind == "longrope" and length:  # Phi-3 keeps it beside the scaling, and refuses it inside
        values[rope.ORIGINAL_LENGTH] = scaling.pop(rope.ORIGINAL_LENGTH)
    elif kind == "yarn" and length == limit:  # which is its default
        scaling.pop(rope.ORIGINAL_LENGTH, None)
    elif kind == "yarn" and _FACTOR_FROM_LENGTHS in code and length and limit and scaling["factor"] != limit / length:
        raise cannot(words, f"a YaRN factor of {scaling['factor']}, not {limit / length:g}", "Use 4.56 or later.")
    unread = sorted(set(scaling) - read - words.model)
    if unread:
        raise cannot(words, f"{kind} RoPE with {unread[0]}={scaling[unread[0]]!r}")
    if "factor" in scaling:
        scaling["factor"] = float(scaling["factor"])  # 4.31 to 4.42 refuse an integer
    # Configs that check the scaling themselves, as all do to 4.42, want `type` and no key more.
    return {**scaling, "type": kind, **({} if "_rope_scaling_validation" in words.config else {"rope_type": kind})}


def _code_for(kind: str, words: Vocabulary) -> str | None:
    """The shared code that computes this type of RoPE: empty if the model has its own, None if it has none."""
    if "ROPE_INIT_FUNCTIONS" not in words.model:
        return "" if kind in words.quoted and "rope_scaling" in words.model else None
    function = import_module("transformers.modeling_rope_utils").ROPE_INIT_FUNCTIONS.get(kind)
    return function and inspect.getsource(function).split('"""')[-1]
