from observing import has, shows


@shows("model-modules")
def test_model_modules():
    return has("modeling_gpt2", "GPT2Model"), has("models.gpt2.modeling_gpt2", "GPT2Model")


@shows("expand-mask")
def test_expand_mask():
    return not has("models.llama.modeling_llama", "_expand_mask", "_make_causal_mask")


@shows("top-k-top-p-filtering")
def test_top_k_top_p_filtering():
    return not (has("", "top_k_top_p_filtering") or has("modeling_utils", "top_k_top_p_filtering"))


@shows("generation-utils")
def test_generation_utils():
    return not has("generation_utils", "GenerationMixin")


@shows("logits-warper")
def test_logits_warper():
    return not has("", "LogitsWarper")


@shows("adamw")
def test_adamw():
    return not has("optimization", "AdamW")


@shows("sequence-summary")
def test_sequence_summary():
    return not has("modeling_utils", "SequenceSummary", "SQuADHead")


@shows("conv1d-home")
def test_conv1d_home():
    return not has("modeling_utils", "Conv1D") and has("pytorch_utils", "Conv1D", "apply_chunking_to_forward")


@shows("pruning-helpers")
def test_pruning_helpers():
    names = ("find_pruneable_heads_and_indices", "prune_conv1d_layer", "prune_layer")
    return not (has("modeling_utils", *names) or has("pytorch_utils", *names))


@shows("utils-removed")
def test_utils_removed():
    found = [has("utils", "is_offline_mode"), has("utils", "is_torch_fx_available")]
    found.append(has("modeling_utils", "no_init_weights"))
    return all(found), not any(found)


@shows("vision2seq")
def test_vision2seq():
    return not has("", "AutoModelForVision2Seq")


@shows("cache-classes")
def test_cache_classes():
    return not has("cache_utils", "HybridCache")


@shows("mask-utils-absent")
def test_mask_utils_absent():
    return not has("modeling_attn_mask_utils")
