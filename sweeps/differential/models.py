"""A small model of each type. It shares no code with the probes' twins, so it does not share their blind spots.

Every width becomes the same number. Any other large integer may be a length past which a setting acts, so it is cut to
`THRESHOLD` wherever the model still runs.
"""

import copy
import inspect
import re
from contextlib import suppress
from pathlib import Path

import torch
import transformers
import yaml
from transformers.models.auto import modeling_auto

WIDTH, HEADS, DEPTH, VOCABULARY, THRESHOLD = 128, 4, 4, 256, 16
ORDINARY_IDS = range(20, 180)
MOST_WEIGHTS = 130_000_000
KINDS = {
    "causal": ["CAUSAL_LM"],
    "encoder-decoder": ["SEQ_TO_SEQ_CAUSAL_LM"],
    "speech": ["MULTIMODAL_LM", "SPEECH_SEQ_2_SEQ"],
    "image-text": ["IMAGE_TEXT_TO_TEXT"],
}
# A type with several classes is tried with the one that takes the most kinds of input.
TYPES = {
    name: (kind, class_name)
    for kind, mappings in KINDS.items()
    for mapping in mappings
    for name, class_name in getattr(modeling_auto, f"MODEL_FOR_{mapping}_MAPPING_NAMES", {}).items()
}
SETTINGS = yaml.safe_load(Path(__file__).with_name("settings.yaml").read_text())

IS_DEPTH = r"(^|_)(num|n)_(hidden_|decoder_|encoder_|global_)?layers?$|coder_layers$|^depth$|^num_blocks$|^layers$"
IS_TOKEN = r"token_(id|index|ids)$|^pad_index$"
IS_WIDTH = (
    r"hidden|intermediate|embed|ffn|_dim$|^dim$|^d_(model|ff|inner)$|^n_(embd|inner)$|rank$|_width$|_d_ssm$|^dff$"
)
IS_KEPT = r"patch|image|mel|kernel|theta|position|max_seq_len|^n_ctx$|feat|vocab|channels|sampl|token_i|_ids?$|bucket"


def is_config(value):
    return isinstance(value, transformers.PretrainedConfig)


def parts(config):
    yield config
    for value in vars(config).values():
        if is_config(value):
            yield from parts(value)


def candidates(name):
    """Small configs of a type, the most wanted first."""
    model_class, settings = getattr(transformers, TYPES[name][1]), SETTINGS.get(name, {})
    full = model_class.config_class(**copy.deepcopy(settings.get("built with", {})))
    if TYPES[name][0] == "causal":
        full.is_decoder = True
    for keeps_head_size, keeps_towers in ((False, False), (False, True), (True, False)):
        config, ids = copy.deepcopy(full), {}
        text = config.get_text_config(decoder=True)
        text_width = vars(text).get("hidden_size")
        for part in parts(config):
            cut_depth(vars(part), settings.get("depth", DEPTH))
            cut_images(vars(part))
            if part is text or not keeps_towers:
                cut_widths(vars(part), keeps_head_size)
            else:
                vars(part).update(
                    {entry: WIDTH for entry, value in vars(part).items() if value == text_width and value}
                )
            move_special_ids(vars(part), ids)
        if "image_grid_thw" in inspect.signature(model_class.forward).parameters and not keeps_head_size:
            split_rotary_axes(config)
        for path, value in settings.get("then", {}).items():
            *owners, entry = path.split(".")
            part = config
            for owner in owners:
                part = getattr(part, owner)
            vars(part)[entry] = value
        yield config


def cut_depth(values, least):
    depths = {name: value for name, value in values.items() if type(value) is int and re.search(IS_DEPTH, name)}
    full, depth = max(depths.values(), default=0), least if "vocab_size" in values else 2
    lists = [name for name, value in values.items() if isinstance(value, (list, tuple)) and len(value) == full > 2]
    for name in lists:
        if len(set(map(str, values[name]))) <= 4:
            depth = max(depth, 1 + max(map(values[name].index, values[name])))
    for name, value in values.items():
        if type(value) is int and re.search("pattern|period|interval|sparse_step", name) and value <= 8:
            depth = max(depth, value + 1)
    if values.get("num_kv_shared_layers"):
        values["num_kv_shared_layers"], depth = depth, 2 * depth
    values.update({name: min(value, depth) for name, value in depths.items()})
    values.update({name: values[name][:depth] for name in lists})
    for name, value in values.items():  # the layers whose outputs are passed on
        if re.search("feature_layers?$|layers?_indices$|_indexes$", name) and isinstance(value, (list, tuple)):
            values[name] = [item if 0 <= item < depth else i % 2 for i, item in enumerate(value)]


def cut_images(values):
    if type(values.get("patch_size")) is int and type(values.get("image_size")) is int:
        values["image_size"] = 4 * values["patch_size"]
    if "image_grid_pinpoints" in values:
        values["image_grid_pinpoints"] = [[4 * values["vision_config"].patch_size] * 2]
    if "mm_tokens_per_image" in values:
        values["mm_tokens_per_image"] = 4


def cut_widths(values, keeps_head_size):
    hidden = next((values[name] for name in ("hidden_size", "d_model", "n_embd") if values.get(name)), None)
    heads = next((values[name] for name in ("num_attention_heads", "n_head", "num_heads") if values.get(name)), None)
    width = WIDTH
    if keeps_head_size and type(hidden) is type(heads) is int and "vocab_size" in values:
        width = HEADS * (hidden // heads)

    def small(name, value):
        if "vocab" in name and not re.search("type|additional", name):
            return min(value, VOCABULARY)
        if re.search(r"head_(dim|size)|^d_kv$|d_head$|kv_channels|rotary_dim", name):
            return value if keeps_head_size else min(value, WIDTH // HEADS // (2 if "ope_" in name else 1))
        if re.search(r"^index(er)?_n_heads", name):
            return 24  # with few, many tokens tie for the indexer's top-k
        if re.search(r"heads$|^n_head$|^num_head$", name):
            is_grouped = "key_value" in name or "kv" in name
            return min(value, HEADS // 2) if is_grouped and value != heads else min(value, HEADS)
        if re.search(r"experts_per|top_?k_experts|moe_(top_?)?k$|selected_experts", name):
            return min(value, 2)
        if re.search(r"experts$", name):
            return min(value, 4)
        if re.search(r"^n_groups?$|topk_group|_n_groups$|expert_group", name):
            return 1
        if re.search(IS_WIDTH, name) and not re.search(
            r"layers|position|patch_size|image_size|max_|num_|input_dim$", name
        ):
            return width if value >= WIDTH else value
        return value

    for name, value in values.items():
        if type(value) is int and value > 0 and not re.search(IS_TOKEN, name):
            values[name] = small(name, value)
        elif isinstance(value, list) and value and all(type(item) is int for item in value):
            values[name] = [small(name, item) for item in value] if not re.search(IS_TOKEN, name) else value
    for name, per_head in (("mamba_n_heads", "mamba_d_head"), ("num_heads", "head_dim")):
        expand = values.get("mamba_expand" if "mamba" in name else "expand")
        if expand and type(values.get(per_head)) is int and name in values:
            values[name] = (values.get("mamba_d_ssm") or expand * width) // values[per_head]
    if "use_mamba_kernels" in values:
        values["use_mamba_kernels"] = False
    if values.get("attn_logit_softcapping"):
        values["attn_logit_softcapping"] = 2.0


def move_special_ids(values, ids):
    def moved(token):
        is_large = type(token) is int and token >= ORDINARY_IDS.start
        return ids.setdefault(token, VOCABULARY - 1 - len(ids)) if is_large else token

    for name, value in values.items():
        if re.search(IS_TOKEN, name):
            values[name] = [*map(moved, value)] if isinstance(value, list) else moved(value)


def split_rotary_axes(config):
    """Models with positions in time, height and width share a head's frequencies between them."""
    text = config.get_text_config()
    name = "rope_parameters" if "rope_parameters" in vars(text) else "rope_scaling"
    rope = vars(text)[name] = vars(text).get(name) or {"rope_type": "default"}
    for own in [item for item in rope.values() if isinstance(item, dict)] or [rope]:
        share = own.get("partial_rotary_factor") or vars(text).get("partial_rotary_factor") or 1
        size = int(WIDTH // HEADS * share) // 2
        own["mrope_section"] = [size // 4 + size // 8, size // 4 + size // 8, size - 2 * (size // 4 + size // 8)]


def possible_thresholds(config):
    """Where to find each large integer of the text decoder whose meaning is not known."""
    values = vars(config.get_text_config(decoder=True))
    return [
        name
        for name, value in values.items()
        if type(value) is int and value > THRESHOLD and not re.search(f"{IS_WIDTH}|{IS_KEPT}|head|d_kv", name)
    ]


def with_thresholds(config, names):
    short = copy.deepcopy(config)
    vars(short.get_text_config(decoder=True)).update(dict.fromkeys(names, THRESHOLD))
    return short


def build(name, config, **options):
    model_class = getattr(transformers, TYPES[name][1])
    config = copy.deepcopy(config)
    for part in parts(config):
        vars(part)["_experts_implementation_internal"] = "eager"  # the others lack float64
    size = 0
    with torch.device("meta"), suppress(NotImplementedError):  # Apertus reads a value as it is built
        size = sum(weight.numel() for weight in model_class._from_config(copy.deepcopy(config), **options).parameters())
    if size > MOST_WEIGHTS:
        raise MemoryError(f"it still has {size:,} weights")
    torch.manual_seed(0)
    model = model_class._from_config(config, **options).float().eval()
    if model.config.is_encoder_decoder:
        vars(model.generation_config).update(decoder_start_token_id=2, forced_eos_token_id=None)
    torch.manual_seed(1)
    for label, weight in model.named_parameters():
        if label.endswith("A_log"):
            weight.fill_(-2.0)
        elif weight.dim() > 1 and (weight.requires_grad or not weight.any()):
            fan_in = weight[0].numel() if weight.dim() > 3 or "conv" in label else weight.shape[-1]
            weight.normal_(std=0.8 * fan_in**-0.5)
        elif re.search(r"gate|alpha|\.A$", label):  # at zero, these would shut an image out, or make tokens tie
            weight.fill_(0.5)
    return model


def with_smaller_gains(model):
    for label, weight in model.named_parameters():
        if re.search(r"\d\..*norm\.weight$", label):
            weight.mul_(0.3)
