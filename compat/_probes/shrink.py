"""A config cut down to the size of a twin, with every setting that shapes its behaviour kept.

The size of a head stays as it is, since rotary tables and many other settings depend on it. The heads are cut
to two, and every width by the same factor, which keeps the ratios between them.
"""

from __future__ import annotations

import copy
import re
from typing import TYPE_CHECKING, Any, Iterator, NamedTuple

from .._model import configs
from .._model.rope import ORIGINAL_LENGTH

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class Sizes(NamedTuple):
    layers: int = 2  # at least; more if that is what it takes for every kind of layer to appear
    heads: int = 2
    window: int = 4
    positions: int = 32
    vocabulary: int = 128


TWIN = Sizes()
# Some classes split their heads in four, or tie layers that come far apart.
FALLBACKS = (Sizes(heads=4), Sizes(layers=16))

_DEPTH = re.compile(r"^(num_hidden_layers|n_layers?|num_layers|(num_)?(en|de)coder_(hidden_)?layers|depth|num_blocks)$")
_LAYER_RULE = re.compile(
    r"pattern|period|interval|every|_freq$|layer_offset|first_k_|window_layers|dense_layers|sparse_step"
)
_LAYER_INDICES = re.compile(r"layers?_(indices|idx|ids)$|_layers$|_idxs$")
_HEAD_COUNT = re.compile(r"(^|_)heads$|^(n|num)_head$")
_PER_LAYER = re.compile(r"layer|block|pattern|window|intermediate|head|_list$")
_WIDTH = re.compile(
    r"hidden_size|intermediate_size|ffn?_dim|ffn_hidden|embedding_size|embedding_dim|embed_dim|proj_dim|lru_width"
    r"|^(d_model|d_ff|d_inner|n_embd|n_embed|n_inner|dim|emb_dim|hidden_dim|dff|block_dim|mamba_d_ssm)$"
)
_FEED_FORWARD = re.compile(r"intermediate_size|ffn_dim|^d_ff$|^n_inner$")
_POSITIONS = frozenset({*configs.POSITIONS, "max_sequence_length"})
_TOKEN = re.compile(r"_token_(id|index)$|^pad_index$|^padding_idx$")
_CAPS = (
    (re.compile(r"^(mamba_)?chunk_size$"), 4),  # the reference scan takes memory by its square
    (re.compile(r"d_state$|state_size$|lora_rank$"), 16),
    (re.compile(r"experts_per_tok|^moe_(top_?)?k$|^num_selected_experts$|^top_k_experts$"), 2),
    (re.compile(r"^(num|n)_(local_|routed_)?experts$|^moe_num_experts$"), 4),
    (re.compile(r"^(n_group|topk_group|n_groups|mamba_n_groups|num_expert_group)$"), 1),
)
# Lengths past which attention or routing changes, and counts that multiply such a length.
_THRESHOLD = re.compile(
    r"floor_scale|n_floor$|block_size$|^index_topk$|^index_pool_size$|_local_tokens$|^indexer_budget$|^keep_window_size$"
    r"|^local_attention$|^local_radius$|^attention_window$|^sliding_window_size$|_window_len$|_chunk_length$|^expert_capacity$"
)
_THRESHOLD_COUNT = re.compile(r"^num_random_blocks$|topk_blocks$|_sink_tokens$|^index(er)?_compress")
_NOT_REPRODUCED = {"quantization_config": "quantization", "pruned_heads": "pruned heads"}
_SWITCHED_OFF = (
    "gradient_checkpointing",
    "use_mamba_kernels",
    "output_attentions",
    "_output_attentions",
    "output_hidden_states",
)


def shrink(config: PreTrainedConfig, sizes: Sizes = TWIN) -> tuple[Any, list[str]]:
    """The twin's config, and the settings of `config` that it does not have."""
    small = copy.deepcopy(config)
    left_out: list[str] = []
    _shrink_in_place(small, sizes, left_out, {})
    return small, sorted(set(left_out))


def length_threshold(config: PreTrainedConfig) -> int | None:
    """The smallest length past which a setting starts to act, of those that `shrink` leaves alone."""
    lengths = [values[name] for values, name in _thresholds(config) if not _THRESHOLD_COUNT.search(name)]
    return min((min(length) if isinstance(length, list) else length for length in lengths), default=None)


def with_short_thresholds(config: PreTrainedConfig) -> PreTrainedConfig:
    """A copy in which a twin's few tokens pass each such length."""
    short = copy.deepcopy(config)
    for values, name in _thresholds(short):
        small = 1 if "block" in name else 2 if _THRESHOLD_COUNT.search(name) else TWIN.window
        values[name] = [small] * len(values[name]) if isinstance(values[name], list) else min(small, values[name])
    return short


def _thresholds(config: PreTrainedConfig) -> Iterator[tuple[dict[str, Any], str]]:
    values = configs.stored(configs.text_config(config))
    rope = values.get("rope_parameters")
    # Ministral 3 scales its queries past the original length. Where RoPE switches there, `choose_route` follows it.
    for owner in (values, rope) if isinstance(rope, dict) and rope.get("llama_4_scaling_beta") else (values,):
        for name, value in owner.items():
            is_named = (
                name == ORIGINAL_LENGTH if owner is rope else _THRESHOLD.search(name) or _THRESHOLD_COUNT.search(name)
            )
            first = value[0] if isinstance(value, list) and value else value
            if is_named and type(first) is int and first > 0:
                yield owner, name


def media_twin_configs(config: PreTrainedConfig, positions: int) -> Iterator[PreTrainedConfig]:
    """Configs to try for a twin that takes images or audio. Each part is cut by its own factor, so they may not fit."""
    sizes = TWIN._replace(positions=max(positions, TWIN.positions))
    if (configs.setting(config, configs.HIDDEN) or 0) <= 256:
        yield shrink(config, sizes._replace(heads=256))[0]
    small = shrink(config, sizes)[0]
    pairs = list(zip(configs.nested_configs(config), configs.nested_configs(small)))
    widths = {configs.own_setting(old, configs.HIDDEN): configs.own_setting(new, configs.HIDDEN) for old, new in pairs}
    widths[configs.setting(config, configs.HIDDEN)] = configs.setting(small, configs.HIDDEN)
    yield copy.deepcopy(small)
    # A setting that equals a part's width, such as a projector's output, must follow that width.
    for old, new in pairs:
        has_layers = any(map(_DEPTH.search, vars(old)))
        for name, value in vars(old).items():
            is_link = re.search(r"(_|^)(size|dim)$", name) and not (has_layers and name in configs.HIDDEN)
            if is_link and type(value) is int and value in widths and not re.search("image|patch|head|vocab", name):
                vars(new)[name] = widths[value]
    yield small
    for name, value in vars(config).items():  # Qwen2-VL's tower has its output's width as its `hidden_size`
        if configs.is_config(value) and vars(value).get("hidden_size") == configs.setting(config, configs.HIDDEN):
            vars(vars(small)[name])["hidden_size"] = configs.setting(small, configs.HIDDEN)
    yield small


def special_id_map(config: PreTrainedConfig, small: PreTrainedConfig) -> dict[int, int]:
    """The twin's id for each special token of the model."""
    return {
        value: vars(new)[name]
        for old, new in zip(configs.nested_configs(config), configs.nested_configs(small))
        for name, value in vars(old).items()
        if _TOKEN.search(name) and type(value) is int and not name.startswith(("pad", "bos", "eos"))
    }


def identity(config: PreTrainedConfig) -> str:
    """Equal for two shrunken configs that give the same twin."""
    unrelated = ("_name_or_path", "_commit_hash", "transformers_version", "id2label", "label2id")
    items = sorted((name, item) for name, item in vars(config).items() if name not in unrelated)
    labels = len(vars(config).get("id2label") or ())
    return repr([labels, *((name, identity(item) if configs.is_config(item) else item) for name, item in items)])


def _shrink_in_place(config: PreTrainedConfig, sizes: Sizes, left_out: list[str], token_ids: dict[int, int]) -> None:
    # Writing to `vars` bypasses the validators of 5.4+, which would reject each half-changed state.
    values = vars(config)
    _simplify(values, left_out)
    _cut_depth(values, sizes.layers)
    heads = configs.own_setting(values, configs.HEADS)
    hidden = configs.own_setting(values, configs.HIDDEN) or 0
    factor = max(1.0, (heads or hidden / 32) / sizes.heads)

    def small_id(token: object) -> object:
        if isinstance(token, list):
            return [small_id(item) for item in token]
        if type(token) is int and token >= sizes.vocabulary:
            return token_ids.setdefault(token, sizes.vocabulary - 1 - len(token_ids) % 32)
        return token

    for name, value in values.items():
        if configs.is_config(value):
            _shrink_in_place(value, sizes, left_out, token_ids)
        elif _TOKEN.search(name):
            values[name] = small_id(value)
        elif type(value) is int and value > 0:
            values[name] = _small_number(name, value, factor, sizes, bool(heads))
        elif isinstance(value, list) and value and type(value[0]) is int and (_WIDTH.search(name) or "heads" in name):
            values[name] = [
                _small_number(name.replace("_per_layer", ""), item, factor, sizes, bool(heads)) for item in value
            ]


def _small_number(name: str, value: int, factor: float, sizes: Sizes, has_heads: bool) -> int:
    if name in _POSITIONS:
        return sizes.positions
    if name in configs.WINDOW:
        return min(value, sizes.window)
    if "vocab_size" in name or name.endswith("_vocab"):
        return min(value, sizes.vocabulary)
    if re.search("^index(er)?_n_heads$", name):
        return min(value, 32)  # with few, many tokens score zero, and top-k breaks such ties by the length
    if _HEAD_COUNT.search(name):
        return max(1, round(value / factor))
    if _FEED_FORWARD.search(name) and has_heads:  # without heads, as in Mamba, it is a multiple of the hidden size
        return min(value, 64)
    if _WIDTH.search(name):
        return max(min(value, 8), round(value / factor))
    return next((min(value, cap) for pattern, cap in _CAPS if pattern.search(name)), value)


def _simplify(values: dict[str, Any], left_out: list[str]) -> None:
    for name, description in _NOT_REPRODUCED.items():
        if values.get(name):
            left_out.append(description)
    values.pop("quantization_config", None)
    if values.get("pruned_heads"):
        values["pruned_heads"] = {}
    if values.get("attn_logit_softcapping"):
        values["attn_logit_softcapping"] = 1.0  # a twin's small scores would not reach the real cap
    values.update({name: False for name in _SWITCHED_OFF if name in values})
    # Asking for any other implementation can start a download.
    attention = values.get("_attn_implementation_internal")
    if attention not in (None, "eager", "sdpa"):
        left_out.append(f"{attention} attention")
        values["_attn_implementation_internal"] = "eager"
    if values.get("_experts_implementation_internal"):
        values["_experts_implementation_internal"] = "eager"


def _cut_depth(values: dict[str, Any], needed: int) -> None:
    """Keep the first layers, up to one past where every kind has appeared: a last layer can hide a fault."""
    depths = {name: value for name, value in values.items() if _DEPTH.search(name) and type(value) is int}
    if not depths:
        return
    full, per_layer = max(depths.values()), []
    for name, value in values.items():
        if isinstance(value, list) and _LAYER_INDICES.search(name) and _is_ascending(value):
            needed = max(needed, value[0] + 2)
        elif isinstance(value, (list, tuple, str)) and len(value) == full and _PER_LAYER.search(name):
            per_layer.append(name)
            needed = max(needed, 2 + max(value.index(kind) for kind in value))
        elif type(value) is int and value < full and _LAYER_RULE.search(name):
            needed = max(needed, value + 1)
    if values.get("num_kv_shared_layers") and 2 * needed < full:  # these are counted from the end
        values["num_kv_shared_layers"], needed = needed, 2 * needed
    elif values.get("num_kv_shared_layers"):
        return
    # The deeper of two stacks stays the deeper: 4.56 sizes a decoder's cache by its encoder.
    cut = {depth: min(depth, needed + rank) for rank, depth in enumerate(sorted(set(depths.values())))}
    values.update({name: cut[depth] for name, depth in depths.items()})
    values.update({name: values[name][: cut[full]] for name in per_layer})


def _is_ascending(items: list[Any]) -> bool:
    return bool(items) and all(type(item) is int for item in items) and items == sorted(set(items))
