"""A release that does not exist yet, made of the installed one: compat must take it as it is."""

import sys

import oracle
import pytest
import tiny
import torch
import transformers
from driving import continued, step
from oracle import assert_close

import compat

if tiny.released(before="4.56"):
    pytest.skip("the next release is modelled on caches of layers", allow_module_level=True)

IDS = tiny.ids(3, 10)


class RingLayer(transformers.cache_utils.DynamicLayer):
    """A layer that compat has never seen: it also keeps a running sum, batch last, and writes into it."""

    def update(self, keys, values, *args, **kwargs):
        if not hasattr(self, "total"):
            self.total = torch.zeros(1, len(keys))
        running = self.total.t() + values.mean((1, 3)).cumsum(1)
        self.total.copy_(running[:, -1:].t())
        return super().update(keys, values + running[:, None, :, None], *args, **kwargs)


class NextLlama(transformers.LlamaForCausalLM):
    """It takes its cache as `memory`, and silently swallows every older keyword."""

    def forward(
        self,
        input_ids=None,
        attention_mask=None,
        past_key_values=None,
        cache=None,
        memory=None,
        use_cache=None,
        **kwargs,
    ):
        if memory is None:
            memory = transformers.Cache(layers=[RingLayer() for _ in self.model.layers])
        output = super().forward(input_ids, attention_mask, **{KEYWORD: memory}, use_cache=True, **kwargs)
        return transformers.utils.ModelOutput(logits=output.logits, **({"memory": memory} if use_cache else {}))


KEYWORD = "cache" if tiny.released("5.24") else "past_key_values"


@pytest.fixture
def model(monkeypatch):
    built = tiny.build("llama", NextLlama)
    # Some of upstream's modules put a new object in `sys.modules` when they are imported.
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "next-spring")
    return built


@torch.no_grad()
def test_forward(model):
    assert compat.versions.transformers is None
    expected, counter = oracle.logits(model, IDS), oracle.TokenCounter(model)
    cache = step(model, IDS[:, :6]).cache
    for _ in range(2):
        assert_close(step(model, IDS[:, 6:], cache).logits, expected[:, 6:])
    assert_close(step(model, IDS[[2, 0], 6:], cache.select([2, 0])).logits, expected[[2, 0], 6:])
    assert (counter.columns, compat.probe(model).cache_keyword) == (6 + 3 * 4, "memory")
    assert_close(step(model, IDS[:, 4:], cache.drop(2)).logits, expected[:, 4:])


def test_generate(model):
    output = continued(model, IDS[:2], tiny.mask("1111111111", "0001111111"))
    assert output.new_tokens.tolist() == [oracle.greedy(model, row, 6) for row in (IDS[0], IDS[1, 3:])]


def test_a_file(model, tmp_path):
    step(model, IDS[:, :6]).cache.save(tmp_path / "cache")
    output = step(model, IDS[:, 6:], compat.KVCache.load(tmp_path / "cache"))
    assert_close(output.logits, oracle.logits(model, IDS)[:, 6:])
