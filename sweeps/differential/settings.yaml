# For types whose default config describes no working model, or none that the general rules can make small.
# "built with" goes to the config's class, and "then" is set on the small config. "image" and "audio" are inputs
# that the signature does not suggest: a flat list is the shape of random numbers, and `value` gives a tensor itself.
bamba: {built with: {attn_layer_indices: [1]}}
cohere_compass_text:
  built with: &compass {logit_scale: 1.0, rope_parameters: {full_attention: {rope_type: default, rope_theta: 10000.0, mrope_section: [6, 6, 4]}}}
deepseek_v2: {built with: {num_experts_per_tok: 2, n_group: 1, topk_group: 1}}
dots1: {built with: {n_shared_experts: 1, n_routed_experts: 4, num_experts_per_tok: 2}}
granitemoehybrid: {built with: {num_hidden_layers: 3, layer_types: [mamba, attention, mamba]}}
hunyuan_v1_dense: {built with: {head_dim: 128}}
hunyuan_v1_moe: {built with: {head_dim: 128}}
lfm2_moe: {built with: {num_hidden_layers: 4, layer_types: [conv, full_attention, conv, conv]}}
ministral: {built with: {head_dim: 128}}
nemotron: {built with: {num_key_value_heads: 8}}
qwen4_exp_text:
  built with: &indexer {indexer_n_heads: 8, indexer_kv_heads: 1, indexer_head_dim: 256, indexer_budget: 64, indexer_compress_ratio: 4}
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
chameleon:
  built with: {vocabulary_map: {<image>: 250, IMGIMGAZ: 10, IMGIMGBZ: 11, IMGIMGCZ: 12, IMGIMGDZ: 13}}
  then: {image_token_id: 250, vq_config.num_embeddings: 4, vq_config.resolution: 32, vq_config.base_channels: 32}
  image: {pixel_values: [1, 3, 32, 32]}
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
phi4_multimodal:
  built with: {vision_config: {}, audio_config: {}}
  then: {audio_config.ext_pw_out_channel: 128, audio_config.depthwise_separable_out_channel: 128, audio_config.depthwise_seperable_out_channel: 128}
  audio: {audio_input_features: [1, 32, 80], audio_embed_sizes: {value: [4]}}
blt: {then: {encoder_config.hidden_size_global: 256, decoder_config.hidden_size_global: 256, global_config.hidden_size: 256, global_config.head_dim: 64}}
cohere_compass: {built with: {text_config: *compass}}
qwen4_exp: {built with: {text_config: *indexer}}
hunyuan_vl: {then: {text_config.head_dim: 32, im_newline_id: 240, im_end_id: 241, im_start_id: 242}}
step3p7:
  then: {text_config.sliding_window: 16}
  image: {pixel_values: [1, 3, 56, 56], num_local_patches: {value: [0]}}
deepseek_ocr2:
  then: {text_config.mlp_layer_types: [dense, sparse, sparse, sparse], text_config.num_experts_per_tok: 2, vision_config.sam_config.downsample_channels: [64, 128]}
granite4_vision:
  built with: {deepstack_layer_map: [[-1, 0]], downsample_rate: 1/2}
  then: {spatial_target_layers: [0, 1, 2, 3]}
apertus1p5: {then: {vision_config.base_channels: 32, vision_config.codebook_size: 16, audio_config.codebook_size: 16, image_token_offset: 200, audio_token_offset: 220}}
emu3:
  built with: {vocabulary_map: {<image>: 250, <|extra_200|>: 251, <|visual token 000000|>: 10, <|visual token 000001|>: 11}}
  then: {image_token_id: 250, vq_config.base_channels: 32, vq_config.codebook_size: 2}
moonshine_streaming: {then: {num_key_value_heads: 4}}
gemma3n:
  then: {vision_config.model_args: {channel_multiplier: 0.05}, vision_config.vocab_offset: 240, vision_config.vocab_size: 8, image_token_id: 241, audio_config.vocab_offset: 248, audio_config.vocab_size: 8, audio_soft_tokens_per_image: 4}
  audio: {input_features: [1, 8, 128], input_features_mask: {value: [[true, true, true, true, true, true, true, true]]}}
perception_lm:
  built with:
    vision_config: {model_type: timm_wrapper, architecture: vit_pe_core_large_patch14_336, model_args: {embed_dim: 64, depth: 2, num_heads: 2, img_size: [56, 56], ref_feat_shape: [4, 4], global_pool: "", use_post_transformer_norm: false}}
  image: {pixel_values: [1, 1, 3, 56, 56]}
speecht5: {audio: {input_values: [1, 3200]}, then: {vocab_size: 256}}
instructblipvideo:
  then: {video_token_index: 250, image_token_index: 250}
  image: {pixel_values: [1, 1, 3, 56, 56], qformer_input_ids: {value: [[30, 40]]}}
deepseek_vl_hybrid:
  then: {high_res_vision_config.global_attn_indexes: [0, 1], high_res_vision_config.num_pos_feats: 64}
  image: {pixel_values: [1, 3, 64, 64], high_res_pixel_values: [1, 3, 64, 64]}
dots3_note: {then: {text_config.head_dim: 64}}
hy_v4_vl: {then: {text_config.head_dim: 16}}
mistral_large4: {then: {text_config.head_dim: 16}}
fun_asr_nano: {audio: {input_features: [1, 8, 560], input_features_mask: {value: [[1, 1, 1, 1, 1, 1, 1, 1]]}}}
granite_speech: &granite {audio: {input_features: [1, 15, 160]}, then: {encoder_config.context_size: 16, window_size: 20}}
granite_speech_plus: *granite
granite_docling: {image: {pixel_values: [1, 1, 3, 64, 64], pixel_attention_mask: {value: [[true]]}}}
inkling2: &inkling {image: {pixel_values: [16, 4, 20, 20, 3], image_grid_thw: {value: [[1, 4, 4]]}}}
inkling2_loop: *inkling
inkling_mm_model: {image: {pixel_values: [4, 2, 40, 40, 3]}}
kosmos-2.5: {then: {image_token_id: 250, latent_query_num: 4}}
minicpmv4_6: &minicpm
  then: {image_token_id: 250, insert_layer_id: 0, vision_config.insert_layer_id: 0}
  image: {pixel_values: [1, 3, 16, 1024], target_sizes: {value: [[8, 8]]}}
minicpmv4_7: *minicpm
minicpm_ocr: *minicpm
minimax_m3_vl: {then: {merged_hidden_size: 512}}
muse_glimmer: &muse
  then: {out_hidden_size: 512}
  image: {pixel_values: [16, 1176], image_grid_thw: {value: [[1, 4, 4]]}}
muse_spark: *muse
molmo2:
  then: &molmo {image_patch_id: 250, vision_config.image_size: [56, 56], vision_config.num_position_embeddings: 16}
  image: &crops
    pixel_values: [1, 16, 588]
    image_token_pooling: {value: [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 12, 13], [10, 11, 14, 15]]}
    image_grids: {value: [[2, 2, 0, 0]]}
    image_num_crops: {value: [1]}
molmo3: {then: *molmo, image: *crops}
nemotron_h_omni: {then: {image_token_id: 250, vision_config.patch_dim: 768}}
# To 4.46, a prompt with fewer marks than this has each of them expanded by the model.
llava: &llava {then: {image_seq_length: 1}}
llava_next: *llava
vipllava: *llava
pixtral: *llava
