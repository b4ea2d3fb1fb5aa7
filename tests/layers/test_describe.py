import copy
import json

import pytest
import tiny
import torch
import transformers

import compat

PLAIN = {"rope_theta": 10000.0, "rope_type": "default"}
# layers, heads, heads of keys, head size, positions, window, RoPE
EXPECTED = {
    "gpt2": (3, 4, 4, 6, 40, None, None),
    "bert": (3, 4, 4, 6, 40, None, None),
    "bart": (3, 4, 4, 6, 40, None, None),
    "t5": (3, 4, 4, 6, None, None, None),
    "bloom": (3, 4, 4, 6, None, None, None),
    "llama": (3, 4, 2 if tiny.released("4.31") else 4, 6, 40, None, PLAIN),
    "mistral": (3, 4, 2, 6, 40, 4, PLAIN),
    "qwen2": (3, 4, 2, 6, 40, None, PLAIN),
    "gemma2": (3, 4, 2, 8, 40, 4, PLAIN),
    "gemma3_text": (3, 4, 2, 8, 40, 4, {**PLAIN, "rope_theta": 1e6}),
    "falcon": (3, 4, 1, 6, 40, None, PLAIN),
    "gpt_bigcode": (3, 4, 1, 6, 40, None, None),
    "gpt_neo": (2, 4, 4, 6, 2048, 4, None),
    "gpt_neox": (3, 4, 4, 6, 40, None, PLAIN),
    "gptj": (3, 4, 4, 6, 40, None, PLAIN),
    "mpt": (3, 4, 4, 6, 40, None, None),
    "mamba": (2, None, None, None, None, None, None),
    "whisper": (3, 4, 4, 6, 40, None, None),
}


@pytest.mark.parametrize("family", tiny.present(*EXPECTED))
def test_a_model_its_config_and_its_saved_config(family):
    model = tiny.build(family)
    for subject in (model, model.config, json.loads(model.config.to_json_string())):
        found = compat.describe(subject)
        sizes = (found.num_layers, found.num_heads, found.num_kv_heads, found.head_dim, found.max_positions)
        assert (*sizes, found.sliding_window, found.rope) == EXPECTED[family]
        assert found.hidden_size == 24
    assert compat.describe(model.double()).dtype == torch.float64


@pytest.mark.parametrize(
    "spelling",
    [
        {"rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 2.0}, "torch_dtype": "bfloat16"},
        {"rope_theta": 50.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}, "dtype": torch.bfloat16},
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0}, "dtype": "bfloat16"},
    ],
)
def test_each_spelling_gives_one_answer(spelling):
    subjects = [spelling, {"text_config": spelling}]
    if tiny.released("4.43"):
        subjects.append(transformers.LlamaConfig(**copy.deepcopy(spelling)))
    for subject in subjects:
        found = compat.describe(subject)
        assert found.rope == {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0}
        assert found.dtype == torch.bfloat16


@pytest.mark.skipif(not tiny.present("gemma3_text"), reason="this release has no Gemma 3")
def test_sliding_layers_with_their_own_rope():
    found = compat.describe(tiny.build("gemma3_text", rope_theta=50.0, rope_local_base_freq=7.0))
    assert (found.rope["rope_theta"], found.sliding_rope["rope_theta"]) == (50.0, 7.0)


@pytest.mark.skipif(not tiny.present("gpt_neox"), reason="this release has no GPT-NeoX")
def test_a_familys_own_names_and_a_result_that_is_the_callers():
    model = tiny.build("gpt_neox", rotary_pct=0.7, rotary_emb_base=50)
    compat.describe(model).rope.clear()
    assert compat.describe(model).rope == {"rope_type": "default", "rope_theta": 50.0, "partial_rotary_factor": 0.7}


@pytest.mark.skipif(not tiny.released("4.33", "5"), reason="only here can a model ignore rope_parameters")
def test_a_model_is_described_as_it_runs():
    model = tiny.build("llama", rope_parameters={"rope_type": "default", "rope_theta": 50.0})
    assert compat.describe(model).rope == PLAIN


def test_wrong_input():
    for subject in ("gpt2", torch.nn.Linear(1, 1)):
        with pytest.raises(compat.InputError, match="model"):
            compat.describe(subject)
