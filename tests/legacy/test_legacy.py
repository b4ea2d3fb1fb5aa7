"""`compat.legacy` on the installed release. tests/across holds the code of real old releases."""

import builtins
import json
import sys
import threading
from importlib import import_module

import oracle
import pytest
import safetensors.numpy
import samples
import tiny
import torch
import transformers
from driving import ROOT, python
from oracle import assert_close

import compat
from compat import InputError, UnsupportedError, legacy
from compat.changes.records import CHANGES

IDS = tiny.ids(1, 6)
SOURCE = (ROOT / "tests" / "data" / "old_model.py").read_text()
needs_remote_code = pytest.mark.skipif(tiny.released(before="4.28"), reason="old model code is from 4.28 on")


@pytest.fixture(autouse=True)
def off_afterwards():
    yield
    legacy.disable()


def checkpoint(folder, source=SOURCE):
    """Also gives the logits, worked out from the weights with no transformers in the way."""
    folder.mkdir()
    (folder / "ferry.py").write_text(source)
    auto_map = {"AutoConfig": "ferry.FerryConfig", "AutoModelForCausalLM": "ferry.FerryForCausalLM"}
    config = {"model_type": "ferry", "architectures": ["FerryForCausalLM"], "torch_dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps({**config, "auto_map": auto_map, "transformers_version": "4.31.0"}))
    scope = {"__name__": "plain"}
    exec(SOURCE.partition("class FerryForCausalLM")[0], scope)
    sizes = type("Sizes", (), {"hidden_size": 16, "rope_scaling": None})
    parts = torch.nn.Module()
    parts.tokens, parts.layers = (
        torch.nn.Embedding(61, 16),
        torch.nn.ModuleList(scope["Block"](sizes) for _ in range(2)),
    )
    parts.tokens.weight.data *= 0.5
    weights = {name: weight.detach().numpy() for name, weight in parts.named_parameters()}
    safetensors.numpy.save_file(weights, str(folder / "model.safetensors"), {"format": "pt"})

    def logits(ids):
        hidden = parts.tokens(ids)
        for layer in parts.layers:
            hidden = layer(hidden, None)[0]
        return (hidden @ parts.tokens.weight.T).detach()

    return logits


def greedy(logits, count):
    ids = IDS
    for _ in range(count):
        ids = torch.cat([ids, logits(ids)[:, -1:].argmax(-1)], 1)
    return ids


def state():
    classes = (
        transformers.PreTrainedModel,
        transformers.PretrainedConfig,
        transformers.GPT2LMHeadModel,
        type(transformers),
    )
    owners = (*classes, transformers.modeling_utils, *transformers.PreTrainedTokenizer.__mro__[:-1])
    # Upstream remembers answers of its own on its classes.
    attributes = [{name: item for name, item in vars(owner).items() if "_cached_" not in name} for owner in owners]
    return builtins.__import__, list(sys.meta_path), attributes


@needs_remote_code
def test_one_model_is_patched_and_nothing_else(tmp_path):
    logits, before = checkpoint(tmp_path / tmp_path.name), state()
    model = legacy.load_model(tmp_path / tmp_path.name, trust_remote_code=True)
    assert state() == before
    assert_close(model(IDS).logits, logits(IDS))
    counter = oracle.TokenCounter(model)
    assert torch.equal(model.generate(IDS, max_new_tokens=4), greedy(logits, 4))
    assert torch.equal(compat.generate(model, IDS, max_new_tokens=4).sequences, greedy(logits, 4))
    assert counter.columns == 2 * (6 + 3)
    assert torch.equal(torch.cat(list(compat.stream(model, IDS, max_new_tokens=4)), 1), greedy(logits, 4)[:, 6:])
    model.save_pretrained(tmp_path / "again")
    assert_close(type(model).from_pretrained(tmp_path / "again")(IDS).logits, logits(IDS))


@needs_remote_code
def test_code_runs_only_when_it_is_trusted(tmp_path):
    checkpoint(tmp_path / "model", SOURCE + f"\nopen({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="trust_remote_code=True"):
        legacy.load_model(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(tiny.released(before="5"), reason="loading does old code no harm yet")
@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({}, "overwrote|without memory"),
        ({"normal_()": "shape", "torch.full((1,), 0.5)": "0.5"}, "rates uninitialized"),
        ({"normal_()": "shape"}, "gain without memory"),
        ({"import torch\n": "import torch\nfrom transformers.utils import is_torch_fx_available\n"}, "ImportError"),
        ({"    config_class =": '    _tied_weights_keys = ["head.weight"]\n    config_class ='}, "earlier release"),
    ],
)
def test_plain_loading_refuses_and_points_here(tmp_path, changes, fault):
    source, folder = SOURCE.replace("config.rope_scaling is None", "True"), tmp_path / tmp_path.name
    for old, new in changes.items():
        source = source.replace(old, new)
    logits = checkpoint(folder, source)
    with pytest.raises(UnsupportedError, match=f"({fault}).*compat.legacy.load_model"):
        compat.load_model(folder, trust_remote_code=True)
    assert_close(legacy.load_model(folder, trust_remote_code=True)(IDS).logits, logits(IDS))


@needs_remote_code
def test_a_buffer_that_is_drawn_at_random_is_no_damage(tmp_path):
    noise = '        self.register_buffer("noise", torch.rand(8), persistent=False)\n'
    logits = checkpoint(tmp_path / tmp_path.name, SOURCE.replace("        self.gain =", noise + "        self.gain ="))
    assert_close(legacy.load_model(tmp_path / tmp_path.name, trust_remote_code=True)(IDS).logits, logits(IDS))


@pytest.mark.skipif(tiny.released(before="4.54"), reason="upstream's layers still return tuples")
def test_code_that_cannot_be_made_right_is_refused(tmp_path):
    source = """
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaDecoderLayer
Block = lambda config: LlamaDecoderLayer(LlamaConfig(hidden_size=32, intermediate_size=4), 0)
def step(layer, hidden):
    layer_outputs = layer(hidden)
    return layer_outputs[0]
"""
    checkpoint(tmp_path / tmp_path.name, SOURCE + source)
    with pytest.raises(UnsupportedError, match=r"own LlamaDecoderLayer.*first row of the batch"):
        legacy.load_model(tmp_path / tmp_path.name, trust_remote_code=True)


@pytest.mark.skipif(tiny.released(before="4.39"), reason="the window has its old width")
@pytest.mark.parametrize(("written_for", "seen"), [("4.36", 3), ("4.40", 4), (None, None)])
def test_what_cannot_be_seen_is_asked_for(tmp_path, monkeypatch, written_for, seen):
    source = SOURCE + "from transformers.modeling_attn_mask_utils import _prepare_4d_causal_attention_mask as prepare"
    (tmp_path / f"{tmp_path.name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with legacy.enable(written_for=written_for):
        prepare = import_module(tmp_path.name).prepare
    if seen is None:
        with pytest.raises(UnsupportedError, match="written_for="):
            prepare(None, (1, 6), torch.zeros(1, 6, 2), 0, sliding_window=3)
    else:
        assert (prepare(None, (1, 6), torch.zeros(1, 6, 2), 0, sliding_window=3)[0, 0, -1] == 0).sum() == seen


def test_enabling_twice_is_harmless_and_disabling_restores():
    with legacy.enable():
        compat.features.cache_layout  # noqa: B018 - the probes import modules, which is no part of the switch
    before = state()
    legacy.enable()
    with legacy.enable():
        from transformers.modeling_gpt2 import GPT2Model
    assert (GPT2Model, transformers.AdamW.__name__) == (transformers.GPT2Model, "AdamW")
    assert import_module("transformers.modeling_gpt2").GPT2Model is GPT2Model
    assert hasattr(transformers, "PreTrainedConfig") == tiny.released("5")
    legacy.disable()
    assert state() == before
    assert hasattr(transformers, "AdamW") == tiny.released(before="4.50")
    assert ("transformers.modeling_gpt2" in sys.modules) == tiny.released(before="4.0")


@pytest.mark.skipif(tiny.released(before="4.4"), reason="these releases import everything at once")
def test_disabling_restores_what_was_imported_meanwhile():
    script = """
import transformers
from compat import legacy
with legacy.enable():
    owners = transformers.XLNetModel, transformers.Trainer, transformers.TrainingArguments
def patched():
    return [own for owner in owners for own in vars(owner).values() if "patching" in str(getattr(own, "__code__", ""))]
print(len(patched()))
with legacy.enable():
    print(len(patched()))
"""
    assert python("-c", script).stdout.split() == ["0", "3"]


@torch.no_grad()
def test_built_in_families_are_bit_identical(tmp_path):
    def results():
        for family in tiny.present("gpt2", "llama", "bart", "t5", "gemma2", "mixtral", "mamba", "bloom"):
            model = tiny.build_for_upstream(family)
            (tmp_path / family).mkdir(exist_ok=True)
            model.save_pretrained(str(tmp_path / family))
            loaded = type(model).from_pretrained(str(tmp_path / family))
            yield oracle.logits(loaded, IDS)
            yield compat.generate(loaded, IDS, max_new_tokens=2).sequences

    plain = list(results())
    with legacy.enable():
        assert all(torch.equal(*pair) for pair in zip(results(), plain))


def test_fixes_are_listed_and_chosen():
    assert all(fix.change in CHANGES and fix.replacement for fix in legacy.fixes())
    assert {fix.id: fix.needed for fix in legacy.fixes()}["chat-tensor"] == tiny.released("5")
    with legacy.enable(skip=["imports"]):
        assert hasattr(transformers, "AdamW") == tiny.released(before="4.50")
    with pytest.raises(InputError, match="Did you mean 'imports'"):
        legacy.enable(only=["import"])
    with pytest.raises(InputError, match="must be text"):
        legacy.enable(written_for=4.30)


@needs_remote_code
def test_another_threads_classes_are_left_alone(tmp_path):
    threading.compat_test = found = []
    source = """
import threading
def define():
    threading.compat_test.append(type("Other", (PretrainedConfig,), {"__module__": __name__}).__bases__)
thread = threading.Thread(target=define); thread.start(); thread.join()
"""
    checkpoint(tmp_path / tmp_path.name, SOURCE + source)
    legacy.load_model(tmp_path / tmp_path.name, trust_remote_code=True)
    del threading.compat_test
    assert found[0] == (transformers.PretrainedConfig,)


@pytest.mark.skipif(tiny.released("2.9", "2.11"), reason="GPT-2 drops tokens here, which is no matter of age")
@torch.no_grad()
def test_the_meaning_of_a_call_follows_written_for():
    model, expected = tiny.build("gpt2"), oracle.logits(tiny.build("gpt2"), IDS)
    with legacy.enable(written_for="2.8"):
        _, past = model(IDS[:, :3])
        assert list(past[0].shape) == [2, 1, 4, 3, 6]
        for logits in (model(IDS[:, 3:], past=past)[0], model.forward(IDS[:, 3:], past)[0]):
            assert_close(logits, expected[:, 3:])
        assert_close(compat.forward(model, IDS).logits, expected)
        assert model.generate(IDS, max_length=8)[0, 6:].tolist() == oracle.greedy(model, IDS[0].tolist(), 2)
    if tiny.released("4.3"):
        with legacy.enable(written_for="4.30"):
            cache = model(IDS[:, :3]).past_key_values
            assert [type(cache), type(cache[0])] == [tuple, tuple]
            for _ in range(2):
                assert_close(
                    model(IDS[:, 3:], past_key_values=cache, attention_mask=torch.ones(1, 6)).logits, expected[:, 3:]
                )


@pytest.mark.skipif(tiny.released(before="4.52"), reason="cache_position still works")
@pytest.mark.parametrize("start", [0, 4])
def test_generate_with_cache_position(start):
    model = tiny.build("llama")
    expected = oracle.greedy(model, IDS[0].tolist(), 3)
    with legacy.enable(written_for="4.46"):
        cache = model(IDS[:, :4]).past_key_values
        keywords = {
            "past_key_values": cache,
            "cache_position": torch.arange(4, 6),
            "attention_mask": torch.ones_like(IDS),
        }
        if start == 0 and tiny.released("4.55", "5.4"):
            del keywords["cache_position"]  # which these releases take only with a tail
        if start and tiny.released(before="4.55"):  # a script that passes a tail is for a later release than this
            with pytest.raises(UnsupportedError, match="Pass the whole sequence"):
                model.generate(IDS[:, start:], max_new_tokens=3, **keywords)
        else:
            assert model.generate(IDS[:, start:], max_new_tokens=3, **keywords)[0, -3:].tolist() == expected


@pytest.mark.skipif(tiny.released(before="4.34"), reason="there are no chat templates")
def test_tokenizers(tiny_tokenizer):
    messages = [{"role": "user", "content": "hi"}]
    with legacy.enable(written_for="4.40"):
        assert list(tiny_tokenizer.apply_chat_template(messages, return_tensors="pt").shape) == [1, 9]
        assert compat.encode_chat(tiny_tokenizer, messages)["input_ids"].shape == (1, 9)
        pairs = tiny_tokenizer.batch_encode_plus([("the", "a"), ("on", "in")], max_length=4, pad_to_max_length=True)
        assert pairs["input_ids"] == [[54, 6, 1, 1], [59, 57, 1, 1]]
        assert tiny_tokenizer.batch_decode([54, 6]) == ["the", "a"]
        assert tiny_tokenizer.decode(tiny_tokenizer.encode("a , b")) == "a, b"


@pytest.mark.skipif(tiny.released(before="4.4"), reason="these arguments are later")
def test_old_trainer_arguments(tmp_path):
    with legacy.enable():
        from transformers import Trainer, TrainingArguments

        class Own(Trainer):
            def compute_loss(self, model, inputs, return_outputs=False):
                return model(**inputs).loss

        old = {"evaluation_strategy": "no", "no_cuda": True, "warmup_ratio": 0.5, "overwrite_output_dir": True}
        arguments = TrainingArguments(str(tmp_path), max_steps=2, report_to=[], **old)
        tokenizer = samples.gpt2_tokenizer(tmp_path / "tokenizer")
        trainer = Own(tiny.build("gpt2"), arguments, samples.collate, samples.training_rows(), tokenizer=tokenizer)
        assert trainer.train().global_step == 2
    assert (arguments.overwrite_output_dir, trainer.tokenizer) == (True, tokenizer)
