"""Tiny models whose weights depend on nothing but their names, so that they are the same on every release."""

import copy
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
_GPT = {"n_embd": 24, "n_layer": 3, "n_head": 4, "n_positions": POSITIONS}
_GROUPED = {**_LLAMA, "num_key_value_heads": 2}
_SLIDING = {**_GROUPED, "sliding_window": 4}
_GEMMA = {**_SLIDING, "head_dim": 8, "query_pre_attn_scalar": 8}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 12}
_MAMBA = {"hidden_size": 24, "num_hidden_layers": 2, "state_size": 5}
_JAMBA = {
    "attn_layer_period": 2,
    "attn_layer_offset": 1,
    "num_experts": 3,
    "mamba_d_state": 5,
    "use_mamba_kernels": False,
}
_LATENT = {
    "q_lora_rank": 12,
    "kv_lora_rank": 10,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 6,
    "v_head_dim": 8,
    "num_key_value_heads": 4,
    "n_routed_experts": 4,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 16,
    "num_experts": 3,
    **{f"linear_{kind}_head_dim": 8 for kind in ("key", "value")},
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "shared_expert_intermediate_size": 12,
}
_WHISPER = {
    "num_mel_bins": 6,
    "max_source_positions": 5,
    "max_target_positions": POSITIONS,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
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
    "mistral": ("MistralForCausalLM", _SLIDING),
    "mamba": ("MambaForCausalLM", _MAMBA),
    "gpt_neo": (
        "GPTNeoForCausalLM",
        {
            "hidden_size": 24,
            "num_layers": 2,
            "num_heads": 4,
            "attention_types": [[["local", "global"], 1]],
            "window_size": 4,
        },
    ),
    "gptj": ("GPTJForCausalLM", {**_GPT, "rotary_dim": 4}),
    "gpt_neox": ("GPTNeoXForCausalLM", {**_LLAMA, "rotary_pct": 1.0}),
    "falcon": ("FalconForCausalLM", _STACK),
    "gpt_bigcode": ("GPTBigCodeForCausalLM", _GPT),
    "mpt": ("MptForCausalLM", {"d_model": 24, "n_layers": 3, "n_heads": 4, "max_seq_len": POSITIONS}),
    "mixtral": ("MixtralForCausalLM", {**_GROUPED, "num_local_experts": 3}),
    "qwen2": ("Qwen2ForCausalLM", _GROUPED),
    "qwen3": ("Qwen3ForCausalLM", {**_GROUPED, "head_dim": 8}),
    "phi3": ("Phi3ForCausalLM", {**_GROUPED, "original_max_position_embeddings": POSITIONS}),
    "gemma2": ("Gemma2ForCausalLM", _GEMMA),
    "gemma3_text": ("Gemma3ForCausalLM", {**_GEMMA, "sliding_window_pattern": 2}),
    "gpt_oss": (
        "GptOssForCausalLM",
        {**_SLIDING, **_EXPERTS, "head_dim": 8, "num_local_experts": 3, "max_position_embeddings": 131072},
    ),
    "deepseek_v3": ("DeepseekV3ForCausalLM", {**_LLAMA, **_EXPERTS, **_LATENT}),
    "mamba2": ("Mamba2ForCausalLM", {**_MAMBA, "num_heads": 6, "head_dim": 8, "n_groups": 1, "chunk_size": 4}),
    "jamba": ("JambaForCausalLM", {**_GROUPED, **_JAMBA}),
    "lfm2": (
        "Lfm2ForCausalLM",
        {**_GROUPED, "layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 8},
    ),
    "qwen3_next": ("Qwen3NextForCausalLM", {**_GROUPED, **_EXPERTS, **_DELTA_NET}),
    "marian": ("MarianMTModel", {**_BART, "scale_embedding": True, "forced_eos_token_id": None}),
    "whisper": ("WhisperForConditionalGeneration", {**_BART, **_WHISPER}),
}
# Settings that every release with the family understands.
SAME_EVERYWHERE = {"llama": {"num_key_value_heads": 4}}


def present(*families):
    """Those of the families that this release has."""
    return [family for family in families if hasattr(transformers, _FAMILIES[family][0])]


DECODERS = present("gpt2", "llama", "opt", "bloom")
SEQ2SEQ = present("bart", "t5")
CAUSAL = DECODERS + SEQ2SEQ
EVERY_FAMILY = [family for family in present(*_FAMILIES) if "bert" not in family]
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
    config = model_class.config_class(**copy.deepcopy({**_TOKENS, **own, **settings}))
    model = model_class._from_config(config, attn_implementation=attention) if released("4.36") else model_class(config)
    return with_known_weights(model)


def build_for_upstream(family, model_class=None):
    """One whose own default cache works: 4.56 sizes that of BART's decoder by the depth of its encoder."""
    return build(family, model_class, **({"encoder_layers": 3} if family == "bart" else {}))


def with_known_weights(model):
    for name, weight in model.state_dict(keep_vars=True).items():
        if isinstance(weight, torch.nn.Parameter) and weight.requires_grad:
            weight.data.copy_(_weight(name, weight.shape))
    return model.eval()


def _weight(name, shape):
    if "EncDecAttention.relative_attention_bias" in name:  # only to 3.5, and zero in effect afterwards
        return torch.zeros(shape)
    if name.endswith("A_log"):  # a slow decay, so that recurrent state remembers the whole prefix
        return torch.full(shape, -2.0)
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
