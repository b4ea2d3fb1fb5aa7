"""Rows that continue one repeated prefix get the same results, though the copies of that prefix are put off."""

import copy
import pickle
import weakref

import oracle
import pytest
import tiny
import torch
from oracle import assert_close

import compat
from compat import KVCache

PREFIX, ENDINGS, MORE = tiny.ids(1, 7), tiny.ids(3, 3, seed=2), tiny.ids(3, 2, seed=4)
WHOLE = torch.cat([PREFIX.expand(3, -1), ENDINGS, MORE], 1)
has_layers = pytest.mark.skipif(not tiny.released("4.56"), reason="GPT-2's cache is tuples, which the model makes")


def branch(model, cache=None, **keywords):
    with torch.no_grad():
        cache = cache or compat.forward(model, PREFIX).cache
        return compat.forward(model, ENDINGS, cache=cache.repeat(3), **keywords)


def assert_continues(model, cache, **keywords):
    assert_close(compat.forward(model, MORE, cache=cache, **keywords).logits, oracle.logits(model, WHOLE)[:, -2:])


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_the_new_cache_is_like_any_other(family, tmp_path):
    model = tiny.build(family)
    assert_close(branch(model).logits, oracle.logits(model, WHOLE)[:, 7:10])
    branch(model).cache.save(tmp_path / "cache")
    assert_continues(model, KVCache.load(tmp_path / "cache"))
    assert_continues(model, branch(model).cache)
    assert_continues(model, branch(model, donate=True).cache, donate=True)
    assert_continues(model, copy.deepcopy(branch(model).cache))
    after_cut = compat.forward(model, WHOLE[2:, 8:], cache=branch(model).cache.select([2]).drop(2))
    assert_close(after_cut.logits, oracle.logits(model, WHOLE)[2:, 8:])


@has_layers
@pytest.mark.parametrize("passed_on", [lambda cache: cache, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_so_is_the_native_cache(passed_on):
    model = tiny.build("gpt2")
    output, keyword = branch(model), compat.features.cache_keyword
    actual = oracle.resume(model, WHOLE[:, :11], passed_on(output.native[keyword]))
    assert_close(actual, oracle.logits(model, WHOLE)[:, 10])
    assert_continues(model, output.cache)
    imported = KVCache.from_native(passed_on(branch(model).native[keyword]), model)
    assert_continues(model, KVCache.from_tuples(imported.to_tuples()))


@has_layers
def test_no_layer_keeps_its_copies(monkeypatch):
    model, made, alive = tiny.build("gpt2"), [], []
    with torch.no_grad():
        prefix = compat.forward(model, PREFIX).cache
    layer_class = type(oracle.native_cache(model, PREFIX).layers[0])
    plain_update = layer_class.update

    def update(*args, **kwargs):
        alive.append(sum(keys() is not None for keys in made))
        keys, values = plain_update(*args, **kwargs)
        made.append(weakref.ref(keys))
        return keys, values

    monkeypatch.setattr(layer_class, "update", update)
    output = branch(model, prefix)
    assert (alive, [keys() for keys in made]) == ([0, 0, 0], [None] * 3)
    assert [layer.keys.shape[::2] for layer in output.cache.layers] == [(3, 10)] * 3


def test_the_callers_tensors_may_change_after_the_call():
    model = tiny.build("gpt2")
    with torch.no_grad():
        pairs = compat.forward(model, PREFIX).cache.to_tuples()
    cache = branch(model, KVCache.from_tuples(pairs)).cache
    for keys, _ in pairs:
        keys.zero_()
    assert_continues(model, cache)


@has_layers
@pytest.mark.parametrize("hooked", [[1], [0, 1, 2]])
def test_a_hook_may_read_and_replace_a_layer(hooked):
    model, keyword = tiny.build("gpt2"), compat.features.cache_keyword
    with torch.no_grad():
        prefix = compat.forward(model, PREFIX).cache
    expected = oracle.native_cache(model, WHOLE[:, :10])

    def halve(module, args, kwargs, output):
        layer = kwargs[keyword].layers[module.layer_idx]
        layer.keys = layer.keys / 2

    for number in hooked:
        model.transformer.h[number].attn.register_forward_hook(halve, with_kwargs=True)
    for number, (layer, plain) in enumerate(zip(branch(model, prefix).cache.layers, expected.layers)):
        assert_close(layer.keys, plain.keys / (2 if number in hooked else 1))
        assert_close(layer.values, plain.values)


@has_layers
def test_the_first_reader_leaves_no_mark():
    cache = branch(tiny.build("gpt2")).cache
    with torch.inference_mode():
        keys = cache.layers[0].keys
    assert not keys.is_inference()


@has_layers
def test_a_compiled_model_stays_one_graph():
    model = tiny.build("llama")
    with torch.no_grad():
        prefix = compat.forward(model, PREFIX).cache
    output = branch(torch.compile(model, backend="eager", fullgraph=True), prefix)
    assert_continues(model, KVCache.from_tuples(output.cache.to_tuples()))
