import json

import tiny
import torch
import transformers
from observing import same, shows, works

IDS = tiny.ids(1, 6)


def saved_config(model, folder):
    model.save_pretrained(str(folder))
    return json.loads((folder / "config.json").read_text())


def subclass(base, **attributes):
    return type("Own" + base.__name__, (base,), {"__module__": __name__, **attributes})


@shows("safetensors-default")
def test_safetensors_default(folder):
    tiny.build("gpt2").save_pretrained(str(folder))
    return (folder / "pytorch_model.bin").exists(), (folder / "model.safetensors").exists()


@shows("dtype-setting")
def test_dtype_setting(folder):
    saved = saved_config(tiny.build("gpt2"), folder)
    return "torch_dtype" in saved, "dtype" in saved


@shows("default-dtype")
def test_default_dtype(folder):
    tiny.build("gpt2").half().save_pretrained(str(folder))
    dtype = next(transformers.GPT2LMHeadModel.from_pretrained(str(folder)).parameters()).dtype
    return dtype == torch.float32, dtype == torch.float16


@shows("auth-token-keyword")
def test_auth_token_keyword(folder):
    tiny.build("gpt2").save_pretrained(str(folder))
    return not works(transformers.GPT2LMHeadModel.from_pretrained, str(folder), use_auth_token="unused")


@shows("pickle-saving")
def test_pickle_saving(folder):
    tiny.build("gpt2").save_pretrained(str(folder), safe_serialization=False)
    return (folder / "pytorch_model.bin").exists(), (folder / "model.safetensors").exists()


@shows("rope-parameters")
def test_rope_parameters():
    model = tiny.build("llama", rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    is_ignored = same(model(IDS).logits, tiny.build("llama")(IDS).logits)
    return is_ignored, isinstance(transformers.LlamaConfig().rope_scaling, dict)


@shows("t5-output-scaling")
def test_t5_output_scaling(folder):
    saved = saved_config(tiny.build("t5", tie_word_embeddings=False), folder)
    return saved.get("tie_word_embeddings") is False, saved.get(
        "tie_word_embeddings"
    ) is True and "scale_decoder_outputs" in saved


@shows("relative-position-embeddings")
def test_relative_position_embeddings():
    model = tiny.build("bert", position_embedding_type="relative_key")
    return not any("distance_embedding" in name for name in model.state_dict())


@shows("config-base-defaults")
def test_config_base_defaults():
    found = [hasattr(transformers.PretrainedConfig(), name) for name in ("is_decoder", "pad_token_id", "max_length")]
    return all(found), not any(found)


@shows("tied-weights-dict")
def test_tied_weights_dict():
    base = transformers.GPT2LMHeadModel
    model = subclass(base, _tied_weights_keys=None)(tiny.build("gpt2").config)
    return model.lm_head.weight is model.transformer.wte.weight, isinstance(base._tied_weights_keys, dict)


@shows("meta-buffers")
def test_meta_buffers(folder):
    class WithTable(transformers.GPT2Model):
        def __init__(self, config):
            super().__init__(config)
            self.register_buffer("table", torch.arange(500.0) + 0.5, persistent=False)

    WithTable(tiny.build("gpt2").config).save_pretrained(str(folder))
    return WithTable.from_pretrained(str(folder)).table.tolist() != [number + 0.5 for number in range(500)]


@shows("init-overwrites")
def test_init_overwrites(folder):
    class Own(transformers.GPT2Model):
        def __init__(self, config):
            super().__init__(config)
            self.h[0].mlp.register_buffer("computed", torch.ones(1), persistent=False)

        def _init_weights(self, module):
            if hasattr(module, "c_fc"):
                module.c_fc.weight.data.zero_()

    tiny.build("gpt2", transformers.GPT2Model).save_pretrained(str(folder))
    return not Own.from_pretrained(str(folder)).h[0].mlp.c_fc.weight.ne(0).any()
