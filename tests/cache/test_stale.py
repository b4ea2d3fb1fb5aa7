"""A cache from other weights or settings is computed again, or refused if its tokens are unknown."""

import oracle
import pytest
import tiny
import torch
from driving import continued, step
from oracle import assert_close

from compat import InputError, KVCache

IDS = tiny.prompts(2, 9)


def first_matrix(model):
    return next(weight for name, weight in model.named_parameters() if ".0." in name and weight.dim() == 2)


def take_a_step(model):
    oracle.plain(model, IDS)[0].pow(2).mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.05).step()
    return model


def write_in_place(model):
    with torch.no_grad():
        first_matrix(model).mul_(2)
    return model


def load_other_weights(model):
    model.load_state_dict({name: weight * 0.8 for name, weight in model.named_parameters()}, strict=False)
    return model


def use_another_model(model):
    return write_in_place(tiny.build(model.config.model_type))


CHANGES = [take_a_step, write_in_place, load_other_weights, use_another_model]


@pytest.mark.parametrize("family", tiny.present("gpt2", "llama", "bart", "mamba"))
@pytest.mark.parametrize("change", CHANGES)
def test_other_weights(family, change, tmp_path):
    model = tiny.build(family)
    cache = step(model, IDS[:, :6]).cache.detach()
    cache.save(tmp_path / "cache")
    model = change(model)
    for stale in (cache, KVCache.load(tmp_path / "cache")):
        assert_close(step(model, IDS[:, 6:], stale).logits, oracle.logits(model, IDS)[:, 6:])
    assert continued(model, IDS, cache=cache).new_tokens.tolist() == [oracle.greedy(model, row, 6) for row in IDS]


def test_an_equal_model_shares_a_cache():
    cache, model = step(tiny.build("gpt2"), IDS[:, :6]).cache, tiny.build("gpt2")
    counter = oracle.TokenCounter(model)
    step(model, IDS[:, 6:], cache)
    assert counter.columns == 3


@pytest.mark.skipif(tiny.released(before="4.56"), reason="the layers keep the window that they were built with")
def test_a_setting_that_changed_after_the_cache_was_made():
    model = tiny.build("mistral")
    cache = step(model, IDS[:, :6]).cache
    model.config.sliding_window = 8
    assert_close(step(model, IDS[:, 6:], cache).logits, oracle.logits(model, IDS)[:, 6:])


def test_without_tokens_it_is_refused_unless_reused_on_purpose():
    model = tiny.build("gpt2")
    cache = step(model, IDS[:, :8]).cache.detach().map(torch.clone)
    write_in_place(model)
    with pytest.raises(InputError, match="from_tuples"):
        step(model, IDS[:, 8:], cache)
    unchecked = KVCache.from_tuples(cache.to_tuples())
    expected = oracle.resume(model, IDS, oracle.native_cache(tiny.build("gpt2"), IDS[:, :8]))
    assert_close(step(model, IDS[:, 8:], unchecked).last_logits, expected)
