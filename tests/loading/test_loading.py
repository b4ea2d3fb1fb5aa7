"""Checkpoints that the tests write themselves, as a recent release would."""

import json
import pickle
import shutil

import oracle
import pytest
import safetensors.numpy
import tiny
import torch
import transformers
from driving import needs_hub, python
from oracle import assert_close
from packaging.version import Version
from samples import CreatesFileWhenUnpickled

import compat
from compat import InputError, UnsupportedError

IDS = tiny.ids(1, 6)
SAFE_TORCH = Version(torch.__version__) >= Version("2.10")


def save(model, folder, form="safetensors", leave_out="nothing", **config):
    settings = {**json.loads(model.config.to_json_string()), "architectures": [type(model).__name__]}
    settings = {name: value for name, value in settings.items() if "dtype" not in name}
    (folder / "config.json").write_text(json.dumps({**settings, "model_type": model.config.model_type, **config}))
    weights = {name: weight.detach() for name, weight in model.named_parameters() if leave_out not in name}
    if form == "pickle":
        torch.save(weights, str(folder / "pytorch_model.bin"))
        return folder
    files = {
        name: f"part-{i % 2}.safetensors" if form == "shards" else "model.safetensors" for i, name in enumerate(weights)
    }
    for file in set(files.values()):
        part = {name: weights[name].numpy() for name in weights if files[name] == file}
        safetensors.numpy.save_file(part, str(folder / file), {"format": "pt"})
    if form == "shards":
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return folder


@pytest.mark.parametrize("family", [*tiny.CAUSAL, "bert"])
@pytest.mark.parametrize("form", ["safetensors", "shards"])
def test_a_folder_loads_with_its_own_head(tmp_path, family, form):
    model = tiny.build(family)
    loaded = compat.load_model(save(model, tmp_path, form, leave_out="EncDecAttention.relative"))
    assert type(loaded) is type(model)
    assert not loaded.training
    assert_close(oracle.logits(loaded, IDS), oracle.logits(model, IDS))


@pytest.mark.parametrize("declared", [{}, {"torch_dtype": "float16"}, {"dtype": "float16"}])
def test_the_dtype_defaults_to_the_checkpoints_own(tmp_path, declared):
    save(tiny.build("gpt2").half(), tmp_path, **declared)
    assert next(compat.load_model(tmp_path).parameters()).dtype == torch.float16
    for dtype in (torch.float32, "float32"):
        assert next(compat.load_model(tmp_path, dtype=dtype).parameters()).dtype == torch.float32


def test_bfloat16_weights(tmp_path):
    model = tiny.build("gpt2")
    for weight in model.parameters():
        weight.data.copy_(weight.data.to(torch.bfloat16).float())
    save(model, tmp_path)
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, weight in model.named_parameters():
        upper_halves = weight.detach().numpy().view("<u2").reshape(-1)[1::2].tobytes()
        offsets = [len(data), len(data) + len(upper_halves)]
        header[name], data = (
            {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": offsets},
            data + upper_halves,
        )
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (tmp_path / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    loaded = compat.load_model(tmp_path, dtype="float32")
    assert all(torch.equal(*pair) for pair in zip(loaded.parameters(), model.parameters()))


def test_the_generation_config_is_read_on_every_release(tmp_path):
    save(tiny.build("gpt2"), tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"max_new_tokens": 2, "forced_eos_token_id": 7}))
    assert compat.generate(compat.load_model(tmp_path), IDS).new_tokens[0, 1:].tolist() == [7]


def test_a_task_chooses_the_head(tmp_path):
    save(tiny.build("bert"), tmp_path)
    assert type(compat.load_model(tmp_path, task="feature-extraction")) is transformers.BertModel
    assert type(compat.load_model(tmp_path, task="masked_lm")) is transformers.BertForMaskedLM
    classifier = compat.load_model(tmp_path, task="text-classification", num_labels=5)
    assert compat.forward(classifier, IDS).logits.shape == (1, 5)
    with pytest.raises(InputError, match="Did you mean 'text-generation'"):
        compat.load_model(tmp_path, task="text-generaton")


def test_a_class_name_that_upstream_has_dropped(tmp_path):
    save(tiny.build("t5"), tmp_path, architectures=["T5WithLMHeadModel"], is_encoder_decoder=True)
    assert type(compat.load_model(tmp_path)) is transformers.T5ForConditionalGeneration


def test_weights_that_would_stay_random_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"h\.1\.mlp.*random"):
        compat.load_model(save(tiny.build("gpt2"), tmp_path, leave_out="h.1.mlp"))


def test_a_pickle_needs_a_safe_torch_or_consent(tmp_path):
    model = tiny.build("gpt2")
    save(model, tmp_path, "pickle")
    if not SAFE_TORCH:
        with pytest.raises(InputError, match="allow_pickle=True"):
            compat.load_model(tmp_path)
    assert_close(
        oracle.logits(compat.load_model(tmp_path, allow_pickle=not SAFE_TORCH), IDS), oracle.logits(model, IDS)
    )


@pytest.mark.parametrize("place", ["alone", "beside safetensors", "in a safetensors index"])
def test_code_in_a_pickle_never_runs(tmp_path, place):
    save(tiny.build("gpt2"), tmp_path)
    torch.save({"weight": CreatesFileWhenUnpickled(tmp_path / "ran")}, str(tmp_path / "pytorch_model.bin"))
    if place == "beside safetensors":
        compat.load_model(tmp_path)
    else:
        (tmp_path / "model.safetensors").unlink()
        if place != "alone":
            index = {"metadata": {}, "weight_map": {"weight": "pytorch_model.bin"}}
            (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
        with pytest.raises((InputError, pickle.UnpicklingError, OSError)):
            compat.load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_remote_code_runs_only_when_trusted(tmp_path):
    code = f"""
from transformers import GPT2Config, GPT2LMHeadModel
open({str(tmp_path / "ran")!r}, "w").close()
class FerryConfig(GPT2Config):
    model_type = "ferry"
class FerryForCausalLM(GPT2LMHeadModel):
    config_class = FerryConfig
"""
    (tmp_path / "ferry.py").write_text(code)
    model = tiny.build("gpt2")
    auto_map = {"AutoConfig": "ferry.FerryConfig", "AutoModelForCausalLM": "ferry.FerryForCausalLM"}
    save(model, tmp_path, model_type="ferry", architectures=["FerryForCausalLM"], auto_map=auto_map)
    with pytest.raises(InputError, match="trust_remote_code=True"):
        compat.load_model(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"auto_map": {"AutoTokenizer": ["ferry.Ferry", None]}}))
    with pytest.raises(ValueError, match="trust_remote_code=True"):
        compat.load_tokenizer(tmp_path)
    assert not (tmp_path / "ran").exists()
    if tiny.released("4.23"):
        loaded = compat.load_model(tmp_path, trust_remote_code=True)
        assert type(loaded).__name__ == "FerryForCausalLM"
        assert_close(compat.forward(loaded, IDS).logits, oracle.logits(model, IDS))
    else:
        with pytest.raises(UnsupportedError, match="code of its own"):
            compat.load_model(tmp_path, trust_remote_code=True)


def test_what_cannot_be_loaded_names_the_cause(tmp_path):
    with pytest.raises(InputError, match="not a folder") as missing:
        compat.load_model(tmp_path / "absent")
    assert isinstance(missing.value, OSError)
    with pytest.raises(InputError, match=r"no config\.json"):
        compat.load_model(tmp_path)
    save(tiny.build("gpt2"), tmp_path, model_type="from-the-future")
    with pytest.raises(UnsupportedError, match="from-the-future"):
        compat.load_model(tmp_path)
    save(tiny.build("gpt2"), tmp_path)
    with pytest.raises(InputError, match="dtype"):
        compat.load_model(tmp_path, dtype="float17")
    with pytest.raises((compat.CompatError, TypeError), match="revison"):
        compat.load_model(tmp_path, revison="main")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(InputError, match="no weights"):
        compat.load_model(tmp_path)


@pytest.mark.skipif(not tiny.released("4.6", "4.10"), reason="only these releases pin an early huggingface_hub")
def test_a_hub_client_that_is_too_old_says_what_to_do():
    with pytest.raises(UnsupportedError, match="upgrade huggingface_hub"):
        compat.load_model("distilbert/distilgpt2")


@pytest.mark.skipif(tiny.released(before="4.33"), reason="Llama has no rope_theta yet")
def test_a_5x_config_with_overrides_survives_saving_again(tmp_path):
    model = tiny.build("llama", rope_theta=50.0)
    (tmp_path / "again").mkdir()
    save(tiny.build("llama"), tmp_path, rope_parameters={"rope_type": "default", "rope_theta": 50.0}, dtype="float16")
    loaded = compat.load_model(tmp_path, dtype="float32", max_position_embeddings=30, output_hidden_states=True)
    assert (loaded.config.max_position_embeddings, loaded.config.output_hidden_states) == (30, True)
    loaded.save_pretrained(tmp_path / "again")
    for each in (loaded, compat.load_model(tmp_path / "again")):
        assert_close(oracle.logits(each, IDS), oracle.logits(model, IDS))


@pytest.mark.parametrize(
    ("family", "first", "before", "setting"),
    [
        ("gpt2", None, "4.12", {"scale_attn_by_inverse_layer_idx": True}),
        ("llama", "4.28", "4.33", {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}),
        ("llama", "4.28", "5", {"rope_parameters": {"rope_type": "from-the-future", "rope_theta": 10000.0}}),
        ("mistral", "4.34", "4.48", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
        ("bert", "5", None, {"position_embedding_type": "relative_key"}),
    ],
)
def test_a_setting_that_the_release_would_ignore_is_refused(tmp_path, family, first, before, setting):
    if not tiny.released(first, before):
        pytest.skip("this release follows the setting, or lacks the family")
    with pytest.raises(UnsupportedError, match="would ignore"):
        compat.load_model(save(tiny.build(family), tmp_path, **setting))


@pytest.mark.parametrize("form", ["folder", "file", "object"])
def test_a_config_from_elsewhere(tmp_path, form):
    model, other = tiny.build("gpt2", layer_norm_epsilon=0.5), tmp_path / "other"
    save(model, tmp_path)
    other.mkdir()
    shutil.move(str(tmp_path / "config.json"), str(other))
    (tmp_path / "generation_config.json").write_text("{}")  # 5.27 needs this or a config.json beside the weights
    config = {"folder": str(other), "file": other / "config.json", "object": model.config}[form]
    loaded = compat.load_model(tmp_path, config=config, task="text-generation")
    assert_close(oracle.logits(loaded, IDS), oracle.logits(model, IDS))


def test_weights_in_a_file_that_the_config_names(tmp_path):
    model = tiny.build("gpt2")
    save(model, tmp_path, transformers_weights="own.safetensors")
    (tmp_path / "model.safetensors").rename(tmp_path / "own.safetensors")
    assert_close(oracle.logits(compat.load_model(tmp_path), IDS), oracle.logits(model, IDS))
    with pytest.raises(InputError, match="outside"):
        compat.load_model(save(model, tmp_path, transformers_weights="../own.safetensors"))


@pytest.mark.skipif(tiny.released(before="4.49"), reason="upstream takes one dtype")
def test_a_dtype_for_each_part(tmp_path):
    loaded = compat.load_model(save(tiny.build("gpt2"), tmp_path), dtype={"": "float64"})
    assert next(loaded.parameters()).dtype == torch.float64


@pytest.mark.skipif(tiny.released(before="4.57"), reason="current PEFT needs a recent transformers")
def test_an_adapters_folder(tmp_path):
    import peft

    (tmp_path / "base").mkdir()
    base = compat.load_model(save(tiny.build("llama"), tmp_path / "base"))
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    loaded = compat.load_model(tmp_path / "adapter")
    assert not any(module.training for module in loaded.modules())
    assert_close(loaded(IDS).logits, adapted(IDS).logits)


@pytest.mark.skipif(tiny.released(before="4.57"), reason="gguf is installed only beside recent releases")
def test_a_gguf_file(tmp_path):
    import gguf

    model = tiny.build("llama", rms_norm_eps=1e-5)
    writer, names = gguf.GGUFWriter(tmp_path / "tiny.gguf", "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 3)
    writer.add_name("tiny")
    sizes = {"block_count": 3, "context_length": 40, "embedding_length": 24, "feed_forward_length": 40}
    sizes.update(head_count=4, head_count_kv=2, rope_dimension_count=6, vocab_size=tiny.VOCABULARY, file_type=0)
    for name, value in {**sizes, "layer_norm_rms_eps": 1e-5}.items():
        getattr(writer, f"add_{name}")(value)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"t{number}" for number in range(tiny.VOCABULARY)])
    for name, weight in model.state_dict().items():
        writer.add_tensor(names.get_name(name, (".weight",)), weight.numpy())
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file="tiny.gguf")
    assert_close(compat.load_model(tmp_path, gguf_file="tiny.gguf")(IDS).logits, expected(IDS).logits)


@needs_hub
@pytest.mark.skipif(tiny.released("5"), reason="5.x leaves the cache folder to huggingface_hub")
def test_downloads_go_to_the_releases_own_cache_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("TRANSFORMERS_CACHE", str(tmp_path / "own"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "default"))
    python("-c", "import compat; compat.load_tokenizer('distilbert/distilgpt2')")
    assert [path.parent.name for path in tmp_path.rglob("models--*") if ".locks" not in path.parts] == ["own"]
