"""Whatever options are drawn, a prompt gets what the release's plain `generate` gives it."""

import pytest
import tiny
import torch
from driving import real_rows
from hypothesis import Phase, assume, given, seed, settings
from hypothesis import strategies as st

import compat

TOKEN = st.integers(4, 60)
# Each with the first release on which the plain call follows the newest rules for it.
SHARED = {
    "min_length": ("2.8", st.integers(0, 9)),
    "bad_words_ids": ("2.8", st.lists(st.lists(TOKEN, min_size=1, max_size=2), min_size=1, max_size=3)),
    "no_repeat_ngram_size": ("2.8", st.integers(0, 3)),
    "repetition_penalty": ("2.8", st.sampled_from([1.0, 1.3, 2.5])),
    "forced_bos_token_id": ("4.4", TOKEN),
    "forced_eos_token_id": ("4.4", TOKEN),
    "suppress_tokens": ("4.26", st.lists(TOKEN, min_size=1, max_size=20)),
    "begin_suppress_tokens": ("4.26", st.lists(TOKEN, min_size=1, max_size=20)),
    "renormalize_logits": ("4.26", st.booleans()),
    "min_new_tokens": ("4.30", st.integers(1, 4)),
    "sequence_bias": (
        "4.45",
        st.lists(st.tuples(st.lists(TOKEN, min_size=1, max_size=2), st.just(4.0)).map(list), min_size=1, max_size=2),
    ),
    "exponential_decay_length_penalty": ("4.45", st.tuples(st.integers(1, 3), st.just(1.5))),
}
SAMPLING = {
    "temperature": ("2.8", st.sampled_from([0.5, 1.0, 2.0])),
    "top_k": ("2.8", st.sampled_from([0, 3, 50])),
    "top_p": ("2.8", st.sampled_from([0.6, 1.0])),
    "num_return_sequences": ("2.8", st.integers(1, 2)),
    "typical_p": ("4.26", st.sampled_from([0.5, 1.0])),
    "epsilon_cutoff": ("4.27", st.just(0.02)),
    "min_p": ("4.41", st.sampled_from([None, 0.2])),
}
BEAMS = {
    "num_return_sequences": ("4.54", st.integers(1, 2)),
    "length_penalty": ("4.54", st.sampled_from([0.0, 1.0, 2.0])),
    "early_stopping": ("4.54", st.sampled_from([True, False, "never"])),
    "do_sample": ("4.54", st.booleans()),
}


def options_of(required, own):
    optional = {name: values for name, (first, values) in {**SHARED, **own}.items() if tiny.released(first)}
    return st.fixed_dictionaries({"eos_token_id": TOKEN, **required}, optional=optional)


OPTIONS = options_of({}, {}) | options_of({"do_sample": st.just(True)}, SAMPLING)
if tiny.released("4.54"):  # test_beams.py covers the releases whose own rules are others
    OPTIONS |= options_of({"num_beams": st.integers(2, 3)}, BEAMS)


@pytest.fixture(scope="module", params=tiny.present("gpt2", "llama", "t5"))
def model(request):
    model = tiny.build(request.param)
    compat.probe(model)  # on torch 1.x, probing must not fall between a seed and its draws
    return model


@seed(0)
@settings(max_examples=50, deadline=None, database=None, phases=[Phase.generate])  # shrinking takes minutes
@given(options=OPTIONS, prompt=st.lists(TOKEN, min_size=1, max_size=5), count=st.integers(5, 7))
def test_any_options(model, options, prompt, count):
    ids = torch.tensor([prompt])
    width = 1 if model.config.model_type == "t5" else len(prompt)
    options = {**options, "attention_mask": torch.ones_like(ids), "max_length": width + count}
    options["min_length"] = 0 if "min_new_tokens" in options else min(options.get("min_length", 0), width + count - 1)
    forced = {options.get("forced_bos_token_id"), options.get("forced_eos_token_id")} - {None}
    assume(forced.isdisjoint(options.get("suppress_tokens", []) + options.get("begin_suppress_tokens", [])))
    torch.manual_seed(0)
    try:
        expected = model.generate(ids, **options)[:, width:].tolist()
    except RuntimeError as error:
        assume("probability tensor" not in str(error))  # these options leave upstream no token to draw
        raise
    torch.manual_seed(0)
    actual = real_rows(compat.generate(model, ids, **options))
    end = options["eos_token_id"]
    assert actual == [row[: row.index(end) + 1] if end in row else row for row in expected]
