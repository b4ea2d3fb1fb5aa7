"""A saved config in the installed release's spelling. Upstream reads its older spellings, but ignores newer ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

import transformers

from .._probes.versions import is_at_least
from ..changes.records import CHANGES
from ..changes.releases import derived, short
from .known_settings import KnownSettings, ignored_setting
from .rope_settings import translate_rope

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

_RENAMED_LAYER_TYPES = {
    "linear_attention": ("mamba",),
    "full_attention": ("attention",),
    "indexed_attention": ("deepseek_sparse_attention", "qwen_sparse_attention", "minimax_m3_sparse"),
}
# Releases from before the first setting take it to equal the second.
_IMPLIED_EQUAL = {"llama": ("num_key_value_heads", "num_attention_heads"), "t5": ("num_decoder_layers", "num_layers")}
# To 4.1 these are BART with switches, which later releases neither need nor save.
_BART_SWITCHES = {
    "marian": {"normalize_embedding": False, "static_position_embeddings": True},
    "mbart": {"normalize_before": True, "add_final_layer_norm": True},
    "pegasus": {
        "normalize_embedding": False,
        "static_position_embeddings": True,
        "normalize_before": True,
        "add_final_layer_norm": True,
    },
}


def translated(saved: Mapping[str, Any], config_class: type[PreTrainedConfig]) -> dict[str, Any]:
    """Raises if the checkpoint needs something that the release would silently leave out."""
    code = KnownSettings(config_class)
    values = dict(saved)
    if isinstance(values.get("text_config"), dict) and "text_config" not in code.config:
        nested = values.pop("text_config")  # Qwen2-VL is flat to 4.51
        values = {**values, **{name: value for name, value in nested.items() if name != "model_type"}}
    for name, value in values.items():
        if isinstance(value, dict) and (name.endswith("_config") or name in ("encoder", "decoder")):
            nested_class = _nested_class(name, value, config_class)
            values[name] = value if nested_class is None else translated(value, nested_class)
    switches = _BART_SWITCHES.get(values.get("model_type", ""))
    if switches and "static_position_embeddings" in code.config:
        values = {**switches, **values}
    translate_rope(values, code)
    _translate_layer_types(values, code)
    _translate_tying(values, code)
    _check_late_settings(values, code)
    return values


def _nested_class(name: str, values: Mapping[str, Any], outer: type[PreTrainedConfig]) -> Any:
    model_type = values.get("model_type")
    if model_type and model_type in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[model_type]
    declared = getattr(outer, "sub_configs", {}).get(name)
    # A part that has no class of its own here is described in the same files as the whole.
    return declared if hasattr(declared, "model_type") else outer if name == "text_config" else None


def _translate_layer_types(values: dict[str, Any], code: KnownSettings) -> None:
    for name in ("layer_types", "layers_block_type"):
        if isinstance(values.get(name), list) and name in code.config:
            values[name] = [_own_layer_type(kind, code) for kind in values[name]]
    kinds = values.get("layer_types")
    if not kinds or "layer_types" in code.config or not any("sliding" in kind or "full" in kind for kind in kinds):
        return
    slides = ["sliding" in kind for kind in values.pop("layer_types")]
    layers = range(len(slides))
    period = next((n for n in range(1, len(slides) + 2) if slides == [(i + 1) % n != 0 for i in layers]), None)
    every = next((n for n in range(1, len(slides) + 1) if slides == [i % n != 0 for i in layers]), None)
    if "sliding_window_pattern" in code.config and period:
        values["sliding_window_pattern"] = period
    elif "global_attn_every_n_layers" in code.config and every:
        values["global_attn_every_n_layers"] = every
    elif "use_sliding_window" in code.config and not any(slides):
        values.update(use_sliding_window=False, sliding_window=None)
    elif values.get("model_type") == "gemma2":
        if period != 2:
            raise ignored_setting(code, "layer_types other than sliding and full in turn")
    elif any(slides) and not (all(slides) and "use_sliding_window" not in code.config):
        raise ignored_setting(code, f"layer_types={kinds}")
    elif not any(slides) and "sliding_window" in code.config:
        values["sliding_window"] = None


def _own_layer_type(kind: object, code: KnownSettings) -> object:
    if not isinstance(kind, str) or kind in code.quoted:
        return kind
    return next((old for old in _RENAMED_LAYER_TYPES.get(kind, ()) if old in code.quoted), kind)


def _translate_tying(values: dict[str, Any], code: KnownSettings) -> None:
    if "scale_decoder_outputs" in values and "scale_decoder_outputs" not in code.config:
        values["tie_word_embeddings"] = values.pop("scale_decoder_outputs")
    if values.get("tie_word_embeddings") is False and "scale_decoder_outputs" in code.config:
        values.setdefault("scale_decoder_outputs", False)  # 5.0 does not work this out
    if values.get("tie_word_embeddings") is False and not code.can_untie_head:
        raise ignored_setting(code, "a head apart from its embeddings")


def _check_late_settings(values: dict[str, Any], code: KnownSettings) -> None:
    late = derived("settings").get(values.get("model_type"), {})
    for name, (since, default, *aliases) in late.items():
        if name not in values or is_at_least("transformers", since) or name in code.config:
            continue
        known = [alias for alias in aliases if alias in code.config]
        if known:
            values[known[0]] = values.pop(name)
        elif default is not None and values[name] not in (default, None) and name not in code.model:
            raise ignored_setting(code, f"{name}={values[name]!r}", f"Use {short(since)} or later.")
    name, implied_by = _IMPLIED_EQUAL.get(values.get("model_type", ""), ("", ""))
    if values.get(name) not in (None, values.get(implied_by)) and name not in code.model:
        raise ignored_setting(code, f"{name}={values[name]!r}")
    kind = values.get("position_embedding_type")
    if str(kind).startswith("relative_key") and "position_embedding_type" not in code.model:
        raise ignored_setting(code, f"position_embedding_type={kind!r}", str(CHANGES["relative-position-embeddings"]))
