"""What takes the place of a name that a release lacks: another name for the same thing, or advice."""

from __future__ import annotations

import re
from typing import Iterable

# Each row is one thing. A dotted name is in that module of transformers, and one with a colon is in another package.
_SAME_THING = (
    ("PreTrainedConfig", "PretrainedConfig"),
    ("SpecificPreTrainedConfigType", "SpecificPretrainedConfigType"),
    ("AutoModelForImageTextToText", "AutoModelForVision2Seq"),
    ("MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING", "MODEL_FOR_VISION_2_SEQ_MAPPING"),
    ("MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES", "MODEL_FOR_VISION_2_SEQ_MAPPING_NAMES"),
    ("TokenizersBackend", "PreTrainedTokenizerFast"),
    ("PythonBackend", "PreTrainedTokenizer"),
    ("TorchvisionBackend", "BaseImageProcessorFast"),
    ("IntervalStrategy", "EvaluationStrategy"),
    ("AnnotationFormat", "AnnotionFormat"),
    ("GemmaConverter", "GemmaConvert"),
    ("GELUTanh", "PytorchGELUTanh"),
    ("StaticSlidingWindowLayer", "SlidingWindowLayer"),
    ("TransformersKwargs", "LossKwargs"),
    ("ALLOWED_LAYER_TYPES", "ALLOWED_ATTENTION_LAYER_TYPES"),
    ("T5Tokenizer", "MT5Tokenizer"),
    ("T5TokenizerFast", "MT5TokenizerFast"),
    ("is_flash_attn_2_available", "is_flash_attn_available"),
    ("is_soundfile_available", "is_soundfile_availble"),
    ("is_torch_bf16_gpu_available", "is_torch_bf16_available"),
    ("is_torch_xla_available", "is_torch_tpu_available"),
    ("is_optimum_quanto_available", "is_quanto_available"),
    ("sdpa_mask", "sdpa_mask_recent_torch", "sdpa_mask_older_torch"),
    ("restore_default_dtype", "restore_default_torch_dtype"),
    ("is_offline_mode", "huggingface_hub:is_offline_mode"),
    ("get_full_repo_name", "huggingface_hub:get_full_repo_name"),
    ("TRANSFORMERS_CACHE", "HUGGINGFACE_HUB_CACHE", "huggingface_hub.constants:HF_HUB_CACHE"),
    ("PYTORCH_TRANSFORMERS_CACHE", "PYTORCH_PRETRAINED_BERT_CACHE", "huggingface_hub.constants:HF_HUB_CACHE"),
    ("EncodingFast", "tokenizers:Encoding"),
    ("Unpack", "typing_extensions:Unpack"),
    ("Identity", "torch.nn:Identity"),
    ("SiLUActivation", "torch.nn:SiLU"),
    ("cached_property", "functools:cached_property"),
    ("SequenceSummary", "models.gpt2.modeling_gpt2.GPT2SequenceSummary"),
    *(
        (name, f"models.xlm.modeling_xlm.XLM{name}")
        for name in ("PoolerStartLogits", "PoolerEndLogits", "PoolerAnswerClass", "SQuADHead", "SquadHeadOutput")
    ),
)
# One way only: the old output classes are narrower than those that replaced them.
_NOW_CALLED = (
    (r"(?:GreedySearch|Sample|ContrastiveSearch)(DecoderOnly|EncoderDecoder)Output", r"Generate\1Output"),
    (r"Beam(?:Search|Sample)(DecoderOnly|EncoderDecoder)Output", r"GenerateBeam\1Output"),
    (r"(?:GreedySearch|Sample|ContrastiveSearch)Output", "GenerateNonBeamOutput"),
    (r"Beam(?:Search|Sample)Output", "GenerateBeamOutput"),
    (r"(\w+)FeatureExtractor", r"\1ImageProcessor"),
    (r"(\w+Tokenizer)Fast", r"\1"),
)

# Whole kinds of names, which the derived data leaves out.
_KINDS = (
    (
        r"^(TF|Flax)[A-Z]|(^|_)(?i:tf2?|flax|keras|jax|tensorflow)(_|$)",
        "TensorFlow and Flax support was removed in 5.0. Use the torch class, or install transformers<5.",
    ),
    (r"_ARCHIVE_", "The lists of checkpoints were removed in 4.41. Use huggingface_hub.list_models."),
    (
        r"(SdpaAttention|FlashAttention2)$",
        "Such classes came in 4.34 to 4.36, and most were removed from 4.48. Use the model's one ...Attention class.",
    ),
)
NO_SUCCESSOR = "It served transformers' own code, and nothing public replaces it: write your own, or pin the release."
# The first pattern that matches "module.name" gives the advice.
_ADVICE = (
    (r"^(agents|tools)\b", "Use the smolagents package."),
    (r"^onnx\b", "Use the optimum-onnx package."),
    (r"^benchmark", "Use the optimum-benchmark package, or torch.profiler."),
    (r"^sagemaker\b", "Use Trainer and TrainingArguments, which detect SageMaker."),
    (r"^utils\.fx", "Use torch.export or torch.compile."),
    (r"^utils\.metrics", "Use the opentelemetry package."),
    (r"^hf_api\b", "Use huggingface_hub.HfApi."),
    (r"^data\.metrics", "Use the evaluate package."),
    (r"^data\.(datasets|processors)", "Use the datasets package."),
    (r"^data\.data_collator", "Use DataCollatorForLanguageModeling, which has whole_word_mask=True."),
    (r"\.SinkCache", "Use generate(custom_generate='transformers-community/sink_cache')."),
    (r"\.MambaCache", "Let the model make its cache: compat.forward(model, inputs).cache."),
    (r"\.(Hybrid|HybridChunked|SlidingWindow)Cache$|ChunkedSlidingLayer", "Use StaticCache(config, max_cache_len)."),
    (r"\.Offloaded\w*Cache", "Use DynamicCache or StaticCache, with offloading=True."),
    (r"Quantized\w*Cache|\.(Static)?CacheConfig", "Use QuantizedCache, or a plain dict as cache_config."),
    (r"IndexedLayer$", "Use DynamicCompressedLayer or StaticCompressedLayer."),
    (r"^cache_utils", "Use compat.KVCache, compat.update_cache and compat.cache_length."),
    (
        r"Constraint|DisjunctiveTrie|Constrained",
        "Use generate(custom_generate='transformers-community/constrained-beam-search').",
    ),
    (r"HammingDiversity", "Use generate(custom_generate='transformers-community/group-beam-search')."),
    (r"beam_search", "Use compat.generate(num_beams=...)."),
    (r"MaxNewTokensCriteria", "Use MaxLengthCriteria, with the prompt's length added."),
    (r"ForceTokensLogitsProcessor", "Put the forced tokens in the prompt."),
    (r"WithLMHead$|WITH_LM_HEAD", "Use compat.load_model, which picks the checkpoint's own head."),
    (r"MODEL_NAMES_MAPPING", "Use the keys of CONFIG_MAPPING."),
    (r"SpecialTokensMixin", "Its methods are on PreTrainedTokenizerBase."),
    (r"\.ModelCard$", "Use huggingface_hub.ModelCard."),
    (r"shard_checkpoint", "Use huggingface_hub.split_torch_state_dict_into_shards."),
    (r"model_addition_debugger", "Use model_addition_debugger_context."),
    (r"ShardedDDPOption", "Use TrainingArguments(fsdp=...)."),
    (r"SequentialDistributedSampler|DistributedTensorGatherer", "Use accelerate's prepare and gather_for_metrics."),
    (r"(?i)sigopt", "Use another search backend, such as optuna."),
    (r"AWQLinearVersion|AwqBackendPackingMethod", "Use AwqFormat and AwqBackend."),
    (r"ROPE_VALIDATION_FUNCTIONS", "Use config.validate_rope()."),
    (r"check_model_inputs", "Use capture_outputs and merge_with_config_defaults."),
    (r"^audio_utils\.(stft|fram_wave|get_mel)", "Use spectrogram and mel_filter_bank."),
    (r"\.(cached_path|hf_bucket_url|get_from_cache|get_file_from_repo|download_url)$", "Use cached_file."),
    (r"^(utils\.hub|file_utils)\.\w*(cache|HUGGINGFACE_CO)", "Use huggingface_hub, which has scan_cache_dir."),
    (r"\.is_\w+_avail\w+$|^testing_utils\.require_", "Test for the package with importlib.util.find_spec."),
    (r"^pytorch_utils\.is_torch|VERSION$", "Compare compat.versions.torch, or importlib.metadata.version(package)."),
    (r"Conversation", "Pass a list of messages to the text-generation pipeline."),
    (r"ImageToTextPipeline|VisualQuestionAnswering", "Use the image-text-to-text pipeline."),
    (r"^pipelines\b.*\.\w+(Pipeline|Handler)$", "Call the model itself: compat.load_model, then forward or generate."),
    (
        r"^(audio_utils|configuration_utils|conver|core_model_loading|distributed|exporters|file_utils|fusion_mapping"
        r"|generation|image_|integrations|masking_utils|modelcard|modeling_|models\.auto|pipelines|processing_utils"
        r"|quantizers|testing_utils|tokenization_utils|train|utils|video_)",
        NO_SUCCESSOR,
    ),
)


def other_names(name: str) -> list[str]:
    renamed = [re.sub(pattern, new, name) for pattern, new in _NOW_CALLED if re.fullmatch(pattern, name)]
    return [other for row in _SAME_THING if name in row for other in row if other != name] + renamed


def unlisted_advice(name: str) -> str | None:
    return next((text for pattern, text in _KINDS if re.search(pattern, name)), None)


def advice(name: str, modules: Iterable[str]) -> str | None:
    paths = [f"{module}.{name}" for module in modules]
    matching = (text for pattern, text in _ADVICE if any(re.search(pattern, path) for path in paths))
    return unlisted_advice(name) or next(matching, None)
