"""Tiny models whose weights depend on nothing but their names, so that they are the same on every release."""

import zlib

import numpy
import torch
import transformers
from packaging.version import Version

RELEASE = Version(Version(transformers.__version__).base_version)
VOCABULARY, POSITIONS = 61, 40
PAD, START, END = 1, 2, 3

_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
_STACK = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": POSITIONS}
_LLAMA = {**_STACK, "intermediate_size": 40}
_BART = {
    **{f"{side}_layers": layers for side, layers in (("encoder", 2), ("decoder", 3))},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 40 for side in ("encoder", "decoder")},
    "d_model": 24,
    "max_position_embeddings": POSITIONS,
    "decoder_start_token_id": START,
}
_FAMILIES = {
    "gpt2": (
        "GPT2LMHeadModel",
        {"n_embd": 24, "n_layer": 3, "n_head": 4, "n_positions": POSITIONS, "n_ctx": POSITIONS},
    ),
    "llama": ("LlamaForCausalLM", _LLAMA),
    "opt": ("OPTForCausalLM", {**_STACK, "ffn_dim": 40, "word_embed_proj_dim": 24}),
    "bloom": ("BloomForCausalLM", {"hidden_size": 24, "n_layer": 3, "n_head": 4}),
    "bart": ("BartForConditionalGeneration", {**_BART, "forced_eos_token_id": None}),
    "t5": (
        "T5ForConditionalGeneration",
        {"d_model": 24, "d_kv": 6, "d_ff": 40, "num_layers": 3, "num_heads": 4, "decoder_start_token_id": START},
    ),
    "bert": ("BertForMaskedLM", _LLAMA),
    "roberta": ("RobertaForMaskedLM", _LLAMA),
    "mistral": ("MistralForCausalLM", {**_LLAMA, "num_key_value_heads": 2, "sliding_window": 4}),
    "mamba": ("MambaForCausalLM", {"hidden_size": 24, "num_hidden_layers": 2, "state_size": 5}),
}
# Settings that every release with the family understands.
SAME_EVERYWHERE = {"llama": {"num_key_value_heads": 4}}


def present(*families):
    """Those of the families that this release has."""
    return [family for family in families if hasattr(transformers, _FAMILIES[family][0])]


DECODERS = present("gpt2", "llama", "opt", "bloom")
SEQ2SEQ = present("bart", "t5")
CAUSAL = DECODERS + SEQ2SEQ
# T5 has no cache on 2.8.
CACHING = [family for family in CAUSAL if family != "t5" or Version("2.9") <= RELEASE]


def released(first=None, before=None):
    return (first is None or Version(first) <= RELEASE) and (before is None or Version(before) > RELEASE)


def build(family, model_class=None, **settings):
    """With the attention implementation that `from_pretrained` would choose, unless the settings name one."""
    default_class, own = _FAMILIES[family]
    model_class = model_class or getattr(transformers, default_class)
    if family == "llama" and released("4.31"):
        own = {**own, "num_key_value_heads": 2}
    attention = settings.pop("attn_implementation", None)
    config = model_class.config_class(**{**_TOKENS, **own, **settings})
    model = model_class._from_config(config, attn_implementation=attention) if released("4.36") else model_class(config)
    for name, weight in model.state_dict(keep_vars=True).items():
        if isinstance(weight, torch.nn.Parameter):
            weight.data.copy_(_weight(name, weight.shape))
    return model.eval()


def _weight(name, shape):
    if "EncDecAttention.relative_attention_bias" in name:  # only to 3.5, and zero in effect afterwards
        return torch.zeros(shape)
    if len(shape) == 2 and shape[0] == VOCABULARY:  # tied under names that vary by release
        name = "tokens"
    values = numpy.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    is_scale = len(shape) == 1 and name.endswith("weight")
    return torch.from_numpy(0.25 * values + is_scale)


def ids(rows, width, seed=0):
    return torch.from_numpy(numpy.random.RandomState(seed).randint(4, VOCABULARY, (rows, width))).long()


def prompts(rows, width, seed=0):
    """Ids that begin with the token that an encoder-decoder starts with."""
    return torch.cat([torch.full((rows, 1), START, dtype=torch.long), ids(rows, width - 1, seed)], 1)


def mask(*rows):
    """mask("110", "011")"""
    return torch.tensor([[int(flag) for flag in row] for row in rows])
