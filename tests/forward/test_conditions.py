"""State that no twin shows is checked on each call."""

import logging

import oracle
import pytest
import tiny
import torch
import transformers
from driving import step
from oracle import assert_close

import compat

IDS = tiny.ids(2, 30)
LONG_ROPE = {"rope_type": "longrope", "factor": 2.0, "short_factor": [1.0] * 3, "long_factor": [3.0] * 3}
ROPES = {
    **({"dynamic": {"type": "dynamic", "factor": 4.0}} if tiny.released("4.31") else {}),
    **({"long": LONG_ROPE} if tiny.released("4.43") else {}),
}


def rope_model(kind):
    """Its frequencies change after 20 tokens. Upstream keeps the last ones, so each answer needs a new model."""
    if kind == "dynamic":
        return tiny.build("llama", max_position_embeddings=20, rope_scaling=dict(ROPES[kind]))
    return tiny.build("llama", original_max_position_embeddings=20, rope_scaling=dict(ROPES[kind]))


@pytest.mark.parametrize("kind", ROPES)
def test_a_continuation_across_the_threshold_of_rope(kind):
    model, cache, stop = rope_model(kind), None, 0
    for size in (14, 4, 6, 3):
        start, stop = stop, stop + size
        output = step(model, IDS[:, start:stop], cache)
        cache = output.cache
        assert_close(output.logits, oracle.logits(rope_model(kind), IDS[:, :stop])[:, start:])


@pytest.mark.parametrize("kind", ROPES)
def test_a_rollback_across_the_threshold_of_rope(kind):
    cache = step(rope_model(kind), IDS).cache.keep(10)
    model = rope_model(kind)
    assert_close(step(model, IDS[:, 10:14], cache).logits, oracle.logits(model, IDS[:, :14])[:, 10:])


@pytest.mark.parametrize("kind", ROPES)
def test_a_long_row_does_not_change_the_frequencies_of_a_short_one(kind):
    output = step(rope_model(kind), IDS, mask=tiny.mask("1" * 30, "1" * 12 + "0" * 18))
    assert_close(output.logits[0], oracle.logits(rope_model(kind), IDS[:1])[0])
    assert_close(output.logits[1, :12], oracle.logits(rope_model(kind), IDS[1:, :12])[0])


@pytest.mark.parametrize("kind", ROPES)
def test_a_long_input_leaves_no_frequencies_behind(kind):
    model = rope_model(kind)
    for width in (30, 25, 10):
        assert_close(step(model, IDS[:, :width]).logits, oracle.logits(rope_model(kind), IDS[:, :width]))


class NestedConfig(transformers.PretrainedConfig):
    model_type = "nested"


class NestedModel(transformers.PreTrainedModel):
    """Like InternVL's code, it keeps the settings of its language model under `llm_config`."""

    config_class = NestedConfig

    def __init__(self, config):
        super().__init__(config)
        self.llm = transformers.LlamaForCausalLM(config.llm_config)

    def forward(self, input_ids, attention_mask=None, past_key_values=None, use_cache=None):
        return self.llm(input_ids, attention_mask, past_key_values=past_key_values, use_cache=use_cache)

    def get_input_embeddings(self):
        return self.llm.get_input_embeddings()


@pytest.mark.parametrize("kind", ROPES)
def test_the_threshold_of_rope_in_a_nested_config(kind):
    plain, config = rope_model(kind), NestedConfig()
    config.llm_config = plain.config
    model = NestedModel(config).eval()
    model.llm.load_state_dict(plain.state_dict())
    assert compat.probe(model).route != "recompute"
    logits = step(model, IDS[:, 14:24], step(model, IDS[:, :14]).cache).logits
    assert_close(logits, oracle.logits(plain, IDS[:, :24])[:, 14:])


@pytest.mark.skipif(not tiny.present("llama"), reason="this release has no Llama")
def test_a_model_whose_forward_calls_compat():
    class Ported(NestedModel):
        def forward(self, input_ids, attention_mask=None):
            return compat.forward(self.llm, input_ids, attention_mask=attention_mask).native

    config = NestedConfig()
    config.llm_config = tiny.build("llama").config
    model = Ported(config).eval()
    logits = step(model, IDS[:, 6:9], step(model, IDS[:, :6]).cache).logits
    assert_close(logits, oracle.logits(model.llm, IDS[:, :9])[:, 6:])


def test_a_model_that_drops_its_cache_unlike_its_twin():
    model = tiny.build("gpt2", pad_token_id=None)
    cache, original = step(model, IDS[:, :6]).cache, model.forward

    def forgetful(**keywords):
        return original(
            **{
                name: value
                for name, value in keywords.items()
                if name not in (compat.features.cache_keyword, "attention_mask")
            }
        )

    model.forward = forgetful
    actual = step(model, IDS[:, 6:9], cache).logits
    del model.forward
    assert_close(actual, oracle.logits(model, IDS[:, :9])[:, 6:])


class NeedsMore(transformers.GPT2LMHeadModel):
    def __init__(self, config, scale):
        super().__init__(config)
        self.scale = scale


class NeedsMoreAndScales(NeedsMore):
    def forward(self, *args, **keywords):
        output = super().forward(*args, **keywords)
        output[0].mul_(self.scale)
        return output


def subclassed(model_class):
    plain = tiny.build("gpt2")
    model = model_class(plain.config, 2.0).eval()
    model.load_state_dict(plain.state_dict())
    return model, plain


def test_a_subclass_that_inherits_forward_is_probed_through_its_ancestor():
    model, plain = subclassed(NeedsMore)
    assert compat.probe(model).route == compat.probe(plain).route


def test_a_model_with_no_twin_recomputes_and_says_so_once(caplog):
    model, plain = subclassed(NeedsMoreAndScales)
    mask = tiny.mask("0011111111", "1111011110")
    with caplog.at_level(logging.WARNING, logger="compat"):
        cache = step(model, IDS[:, :6], mask=mask[:, :6]).cache
        output = step(model, IDS[:, 6:10], cache, mask)
    oracle.assert_rows_as_alone(plain, output.logits / 2, IDS[:, :10], mask)
    assert compat.probe(model).route == "recompute"
    assert [record.name for record in caplog.records if "no twin" in record.getMessage()] == ["compat"]


def test_a_changed_config_is_probed_again():
    model = tiny.build("gpt2")
    assert compat.probe(model).position_limit == 40
    model.config.n_positions = 20
    assert compat.probe(model).position_limit == 20


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="autocast on the CPU needs torch 2")
def test_a_cache_made_under_autocast_can_be_continued():
    model = tiny.build("gpt2")
    with torch.autocast("cpu", torch.bfloat16):
        logits = step(model, IDS[:, 6:9], step(model, IDS[:, :6]).cache).logits
    assert logits.dtype == torch.bfloat16
    assert_close(logits.float(), oracle.logits(model, IDS[:, :9])[:, 6:], 0.05)
