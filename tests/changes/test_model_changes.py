import inspect
import logging
from importlib import import_module

import pytest
import samples
import tiny
import torch
import transformers
from observing import same, shows, works

IDS = tiny.ids(2, 6)


def returned_by(module, model):
    outputs = []
    module.register_forward_hook(lambda _, args, output: outputs.append(output))
    model(IDS)
    return outputs[0]


def mask_arguments(**changes):
    create = import_module("transformers.masking_utils").create_causal_mask
    parameters = inspect.signature(create).parameters
    values = {
        "config": tiny.build("llama", attn_implementation="eager").config,
        "cache_position": torch.arange(6),
        **dict.fromkeys(("input_embeds", "inputs_embeds"), torch.zeros(2, 6, 24)),
    }
    required = {name: values.get(name) for name, item in parameters.items() if item.default is item.empty}
    return create, {name: value for name, value in {**required, **changes}.items() if value is not ...}


@shows("labels-keyword")
def test_labels_keyword():
    model = tiny.build("t5")
    keywords = {"input_ids": IDS, "decoder_input_ids": IDS, "lm_labels": IDS}
    return not (works(model, **keywords) and model(**keywords)[0].dim() == 0)


@shows("named-outputs")
def test_named_outputs():
    logits, _ = tiny.build("gpt2")(IDS)
    return isinstance(logits, torch.Tensor), isinstance(logits, str)


@shows("mask-helper-window")
def test_mask_helper_window():
    if tiny.released("5.24", "5.24.1"):
        pytest.skip("this release lacks the helper's module: see the record mask-utils-absent")
    prepare = import_module("transformers.modeling_attn_mask_utils")._prepare_4d_causal_attention_mask
    logging.disable(logging.WARNING)  # 5.2 formats its warning wrongly, which fails under pytest
    try:
        seen = int((prepare(None, (1, 6), torch.zeros(1, 6, 2), 0, sliding_window=3)[0, 0, -1] == 0).sum())
    finally:
        logging.disable(logging.NOTSET)
    return seen == 3, seen == 4


@shows("attention-returns-pair")
def test_attention_returns_pair():
    model = tiny.build("llama").model
    count = len(returned_by(model.layers[0].self_attn, model))
    return count == 3, count == 2


@shows("position-embeddings-required")
def test_position_embeddings_required():
    layer = tiny.build("llama").model.layers[0]
    return not works(layer, torch.zeros(1, 6, 24), position_ids=torch.arange(6)[None])


@shows("multimodal-layout")
def test_multimodal_layout():
    names = dict(samples.llava().named_modules())
    return "language_model.model.layers" in names, "model.language_model.layers" in names


@shows("layer-returns-tensor")
def test_layer_returns_tensor():
    model = tiny.build("llama").model
    shape = returned_by(model.layers[0], model)[0].shape
    return shape == (2, 6, 24), shape == (6, 24)


@shows("logits-to-keep")
def test_logits_to_keep():
    width = tiny.build("llama")(IDS, num_logits_to_keep=1).logits.shape[1]
    return width == 1, width == 6


@shows("head-mask")
def test_head_mask():
    model = tiny.build("bert", attn_implementation="eager")
    return same(model(IDS, head_mask=torch.zeros(3, 4))[0], model(IDS)[0])


@shows("model-helpers")
def test_model_helpers():
    present = [
        hasattr(transformers.BertModel, name) for name in ("get_head_mask", "prune_heads", "_tie_or_clone_weights")
    ]
    return all(present), not any(present)


@shows("cache-position-gone")
def test_cache_position_gone():
    model = tiny.build("llama")
    keywords = {"cache_position": 5 - torch.arange(6), "use_cache": False}
    return same(model(IDS, **keywords).logits, model(IDS).logits)


@shows("mask-builder-embeds")
def test_mask_builder_embeds():
    create, keywords = mask_arguments(input_embeds=torch.zeros(2, 6, 24), inputs_embeds=...)
    return not works(create, **keywords)


@shows("mask-builder-cache-position")
def test_mask_builder_cache_position():
    create, keywords = mask_arguments(cache_position=torch.arange(6))
    return not works(create, **keywords)


@shows("extended-attention-mask")
def test_extended_attention_mask():
    return not hasattr(transformers.BertModel, "get_extended_attention_mask")


@shows("attention-hooks")
def test_attention_hooks():
    class Own(transformers.LlamaModel):
        @classmethod
        def _check_and_enable_sdpa(cls, config, hard_check_only=False):
            asked.append(cls)
            return config

    asked = []
    tiny.build("llama", Own)
    return not asked


@shows("captured-outputs")
def test_captured_outputs():
    decorate = getattr(import_module("transformers.utils.generic"), "check_model_inputs", lambda function: function)

    class Own(transformers.LlamaModel):
        forward = decorate(inspect.unwrap(transformers.LlamaModel.forward))

    return tiny.build("llama", Own)(IDS, output_hidden_states=True).hidden_states is None
