"""A KVCache stands for its tokens, whatever is done to it."""

import copy

import oracle
import pytest
import tiny
import torch
import transformers
from driving import step
from oracle import assert_close

import compat
from compat import KVCache

IDS, MORE = tiny.ids(3, 7), tiny.ids(6, 2, seed=4)
EVERY_KIND = tiny.CAUSAL + tiny.present("mistral", "mamba")


def assert_stands_for(model, cache, ids):
    more = MORE[: len(ids)]
    assert (cache.batch_size, cache.length) == ids.shape
    assert_close(step(model, more, cache).logits, oracle.logits(model, torch.cat([ids, more], 1))[:, -2:])


def addresses(cache):
    return [tensor.data_ptr() for layer in cache.to_tuples() for tensor in layer]


@pytest.mark.parametrize("family", EVERY_KIND)
def test_every_operation(family):
    model = tiny.build(family)
    cache = step(model, IDS).cache
    for changed, ids in [
        (cache.keep(4), IDS[:, :4]),
        (cache.keep(0), IDS[:, :0]),
        (cache.drop(2), IDS[:, :5]),
        (cache.drop(0), IDS),
        (cache.repeat(2), IDS[[0, 0, 1, 1, 2, 2]]),
        (cache.select([2, 0, 2]), IDS[[2, 0, 2]]),
        (cache.select(-1).repeat(3).drop(1), IDS[[2, 2, 2], :6]),
        (cache.select(slice(1, None)), IDS[1:]),
        (cache.select(torch.tensor([True, False, True])), IDS[[0, 2]]),
        (cache.to("cpu"), IDS),
        (copy.copy(cache), IDS),
        (copy.deepcopy(step_without_graph(model)), IDS),
        (cache, IDS),
    ]:
        assert_stands_for(model, changed, ids)


def step_without_graph(model):
    with torch.no_grad():
        return step(model, IDS).cache


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_the_mask_follows_the_rows_and_columns(family):
    model, mask = tiny.build(family), tiny.mask("1111111", "0011111", "1111000")
    cache = step(model, IDS, mask=mask).cache.select([2, 1]).drop(2)
    whole = torch.cat([IDS[[2, 1], :5], MORE[:2]], 1)
    oracle.assert_rows_as_alone(model, step(model, MORE[:2], cache).logits, whole, tiny.mask("1111011", "0011111"))


@pytest.mark.parametrize("family", tiny.CACHING)
def test_properties(family):
    with torch.no_grad():
        cache = step(tiny.build(family), IDS).cache
    heads = 2 if family == "llama" and tiny.released("4.31") else 4
    assert len(cache.layers) == 3
    assert all(layer.keys.shape == layer.values.shape == (3, heads, 7, 6) for layer in cache.layers)
    assert cache.nbytes >= 3 * 2 * (3 * heads * 7 * 6) * 4
    assert cache.keep(1).nbytes == cache.nbytes
    assert repr(cache).startswith("KVCache(length=7, batch_size=3, layers=3, float32 on cpu, ")


def test_nbytes_counts_each_storage_once():
    pair = torch.zeros(2, 1, 4, 7, 6)
    assert KVCache.from_tuples([pair, pair]).repeat(5).nbytes == pair.numel() * 4


@pytest.mark.parametrize("family", tiny.CACHING)
def test_forks_and_cuts_and_conversions_copy_no_attention_tensor(family):
    model = tiny.build(family)
    with torch.no_grad():
        cache = step(model, IDS[:1]).cache
    for derived in (
        cache.keep(3),
        cache.drop(1),
        cache.repeat(4),
        cache.to("cpu"),
        KVCache.from_tuples(cache.to_tuples()),
        KVCache.from_native(cache.to_native(model), model),
        KVCache.from_native(cache.drop(2).to_native(model), model),
    ):
        assert addresses(derived) == addresses(cache)


@pytest.mark.parametrize("family", tiny.CACHING)
def test_upstream_can_continue_from_to_native(family):
    model = tiny.build_for_upstream(family)
    cache = step(model, IDS[:1]).cache.drop(2).repeat(2)
    ids = IDS[[0, 0], :6]
    for _ in range(2):
        assert_close(oracle.resume(model, ids, cache.to_native(model)), oracle.logits(model, ids)[:, -1])
    assert isinstance(cache.to_native(model), (tuple, list)) == isinstance(
        oracle.native_cache(model, ids), (tuple, list)
    )


@pytest.mark.parametrize("family", tiny.CACHING)
def test_a_native_cache_is_taken_and_never_updated(family):
    model = tiny.build_for_upstream(family)
    native = oracle.native_cache(model, IDS)
    cache = KVCache.from_native(native, model, input_ids=IDS)
    expected = oracle.logits(model, torch.cat([IDS, MORE[:3]], 1))[:, -2:]
    for _ in range(2):
        assert_close(step(model, MORE[:3], native, donate=True).logits, expected)
    assert_stands_for(model, cache.drop(3), IDS[:, :4])
    assert torch.equal(cache.input_ids, IDS)


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_a_padded_cache_through_tuples(family):
    model, mask = tiny.build(family), tiny.mask("111111111", "001111111", "111100011")
    pairs, whole = step(model, IDS, mask=mask[:, :7]).cache.to_tuples(), torch.cat([IDS, MORE[:3]], 1)
    told_first = step(model, MORE[:3], KVCache.from_tuples(pairs, attention_mask=mask[:, :7]))
    told_later = step(model, MORE[:3], KVCache.from_tuples(pairs), mask)
    oracle.assert_rows_as_alone(model, told_first.logits, whole, mask)
    oracle.assert_rows_as_alone(model, told_later.logits, whole, mask)


@pytest.mark.skipif(tiny.released(before="4.36"), reason="this release has no cache objects")
def test_cache_objects_that_the_caller_filled():
    model = tiny.build("llama")
    native = transformers.DynamicCache()
    assert_close(step(model, IDS, native).logits, oracle.logits(model, IDS))
    assert native.get_seq_length() == 0
    native = model(IDS, past_key_values=native, use_cache=True).past_key_values
    assert_stands_for(model, KVCache.from_native(native, model), IDS)


@pytest.mark.skipif(tiny.released(before="4.48"), reason="Llama returns tuples")
def test_a_built_cache_object_has_the_attributes_of_upstreams_own():
    model = tiny.build("llama").double()
    built, own = step(model, IDS).cache.to_native(model), oracle.native_cache(model, IDS)
    for first, second in zip(getattr(built, "layers", [built]), getattr(own, "layers", [own])):
        plain = {name: value for name, value in vars(second).items() if not isinstance(value, (list, torch.Tensor))}
        assert {name: vars(first)[name] for name in plain} == plain


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_to_another_dtype(family):
    model = tiny.build(family)
    cache = step(model, IDS).cache.to(torch.float64)
    assert all(layer.keys.dtype == torch.float64 for layer in cache.layers)
    assert cache.input_ids.dtype == torch.int64
    assert_stands_for(model, cache.to(dtype=torch.float32), IDS)


@pytest.mark.parametrize("family", tiny.SEQ2SEQ)
def test_an_encoder_decoder_cache_remembers_its_source(family):
    model, sources = tiny.build(family), tiny.ids(3, 5, seed=8)
    cache = compat.forward(model, sources, decoder_input_ids=IDS).cache.select([2, 0]).keep(3)
    output = compat.forward(model, None, decoder_input_ids=IDS[[2, 0], 3:], cache=cache)
    assert_close(output.logits, oracle.logits(model, IDS[[2, 0]], sources[[2, 0]])[:, 3:])


def test_a_cut_keeps_its_gradients_whenever_it_is_first_used():
    model, ids = tiny.build("gpt2"), tiny.ids(1, 6)
    cut = compat.forward(model, ids[:, :5]).cache.drop(1)
    with torch.no_grad():
        compat.forward(model, ids[:, 4:], cache=cut)
    weight = model.get_input_embeddings().weight
    (actual,) = torch.autograd.grad(compat.forward(model, ids[:, 4:], cache=cut).logits[0, -1, 0], weight)
    assert_close(actual, torch.autograd.grad(model(ids)[0][0, -1, 0], weight)[0])


@torch.no_grad()
def test_cuts_of_cuts_and_embeddings_that_are_replaced():
    model, ids = tiny.build("gpt2"), tiny.ids(1, 8)
    cache = compat.forward(model, ids).cache
    cut = cache.drop(1).keep(5).drop(1)
    assert (cut.length, cache.length, cut.layers[0].keys.shape[2], cut.input_ids.shape[1]) == (4, 8, 4, 4)
    assert_close(compat.forward(model, ids[:, 4:], cache=cut, donate=True).logits, model(ids)[0][:, 4:])
    model.set_input_embeddings(torch.nn.Embedding(99, model.config.n_embd))
    assert_close(compat.forward(model, [98]).logits, model(torch.tensor([[98]]))[0])
