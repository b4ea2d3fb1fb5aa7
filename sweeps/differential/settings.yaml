# For types whose default config describes no working model, or none that the general rules can make small.
# "built with" goes to the config's class, and "then" is set on the small config.
bamba: {built with: {attn_layer_indices: [1]}}
cohere_compass_text:
  built with: {logit_scale: 1.0, rope_parameters: {full_attention: {rope_type: default, rope_theta: 10000.0, mrope_section: [6, 6, 4]}}}
deepseek_v2: {built with: {num_experts_per_tok: 2, n_group: 1, topk_group: 1}}
dots1: {built with: {n_shared_experts: 1, n_routed_experts: 4, num_experts_per_tok: 2}}
granitemoehybrid: {built with: {num_hidden_layers: 3, layer_types: [mamba, attention, mamba]}}
hunyuan_v1_dense: {built with: {head_dim: 128}}
hunyuan_v1_moe: {built with: {head_dim: 128}}
lfm2_moe: {built with: {num_hidden_layers: 4, layer_types: [conv, full_attention, conv, conv]}}
ministral: {built with: {head_dim: 128}}
nemotron: {built with: {num_key_value_heads: 8}}
qwen4_exp_text:
  built with: {indexer_n_heads: 8, indexer_kv_heads: 1, indexer_head_dim: 256, indexer_budget: 64, indexer_compress_ratio: 4}
xmod: {built with: {default_language: en_XX}}
