"""The class and the settings of each family's tiny model. Every release with the family understands them."""

from __future__ import annotations

from typing import Any

VOCABULARY, POSITIONS = 61, 40
PAD, START, END = 1, 2, 3

TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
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
# Until 4.2 Marian is BART with the last two.
_MARIAN = {"scale_embedding": True, "normalize_embedding": False, "static_position_embeddings": True}
_YARN = {"rope_type": "yarn", "factor": 32.0, "truncate": False, "original_max_position_embeddings": 4096}
_WHISPER = {
    "num_mel_bins": 6,
    "max_source_positions": 5,
    "max_target_positions": POSITIONS,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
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
        {
            **_SLIDING,
            **_EXPERTS,
            "head_dim": 8,
            "num_local_experts": 3,
            "max_position_embeddings": 131072,
            "rope_scaling": _YARN,
        },
    ),
    "deepseek_v3": ("DeepseekV3ForCausalLM", {**_LLAMA, **_EXPERTS, **_LATENT}),
    "mamba2": ("Mamba2ForCausalLM", {**_MAMBA, "num_heads": 6, "head_dim": 8, "n_groups": 1, "chunk_size": 4}),
    "jamba": ("JambaForCausalLM", {**_GROUPED, **_JAMBA}),
    "lfm2": (
        "Lfm2ForCausalLM",
        {**_GROUPED, "layer_types": ["conv", "full_attention", "conv"], "block_multiple_of": 8},
    ),
    "qwen3_next": ("Qwen3NextForCausalLM", {**_GROUPED, **_EXPERTS, **_DELTA_NET}),
    "marian": ("MarianMTModel", {**_BART, **_MARIAN, "forced_eos_token_id": None}),
    "whisper": ("WhisperForConditionalGeneration", {**_BART, **_WHISPER}),
}
