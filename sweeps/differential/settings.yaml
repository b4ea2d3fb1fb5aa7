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
aria: {then: {projector_patch_to_query_dict: {16: 4}, max_value_projector_patch_to_query_dict: 4}}
blip-2: {then: {image_token_index: 250}}
instructblip: {then: {image_token_index: 250}}
kosmos-2: {then: {image_token_id: 250, latent_query_num: 4}}
voxtral: {then: {audio_token_id: 250, audio_config.max_source_positions: 32, audio_config.intermediate_size: 512}}
qwen2_audio: {then: {audio_config.max_source_positions: 32}}
gemma4: {built with: {vision_config: {}}}
gemma4_unified: {built with: {vision_config: {}}}
moonshine: {then: {encoder_num_key_value_heads: 4, decoder_num_key_value_heads: 4}}
chameleon: {built with: {vocabulary_map: {<image>: 250}}}
dbrx: {built with: {attn_config: {kv_n_heads: 2, clip_qkv: 8}}, then: {attn_config.rope_theta: 10000.0}}
reformer: {then: {axial_pos_embds: false, attn_layers: [local, local], num_hidden_layers: 2}}
zamba: {depth: 8, then: {attention_hidden_size: 256, attention_head_dim: 64}}
zamba2: {depth: 8, then: {attention_hidden_size: 256, attention_head_dim: 64, mamba_headdim: 64, hybrid_layer_ids: [6]}}
llama4: {then: {vision_config.intermediate_size: 512, vision_config.hidden_size: 128, vision_config.projector_input_dim: 128, vision_config.projector_output_dim: 128, vision_config.vision_output_dim: 128}}
qwen2_5_omni_thinker: {then: {vision_start_token_id: 240}}
qwen3_omni_moe_thinker: {then: {vision_start_token_id: 240}}
mllama: {built with: {text_config: {rope_scaling: {rope_type: default}}}, then: {text_config.cross_attention_layers: [1], vision_config.vision_output_dim: 768}}
pix2struct: {then: {vision_config.seq_len: 64}}
encoder-decoder: {built with: {encoder: {model_type: bert}, decoder: &bert {model_type: bert, is_decoder: true, add_cross_attention: true}}}
speech-encoder-decoder: {built with: {encoder: {model_type: wav2vec2}, decoder: *bert}}
vision-encoder-decoder: {built with: {encoder: {model_type: vit}, decoder: *bert}}
phi4_multimodal: {built with: {vision_config: {}, audio_config: {}}}
blt: {then: {encoder_config.hidden_size_global: 256, decoder_config.hidden_size_global: 256, global_config.hidden_size: 256, global_config.head_dim: 64}}
