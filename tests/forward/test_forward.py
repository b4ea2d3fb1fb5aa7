"""A cache only saves time."""

import copy
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import oracle
import pytest
import tiny
import torch
from driving import step
from oracle import assert_close

import compat

IDS = tiny.ids(2, 11)
OTHER_KINDS = tiny.present("mistral", "mamba")


@pytest.mark.parametrize("family", tiny.CAUSAL + OTHER_KINDS)
@pytest.mark.parametrize("sizes", [(11,), (6, 5), (1, 1, 4, 1, 4)])
def test_pieces_equal_the_uncached_forward(family, sizes):
    model, cache, pieces = tiny.build(family), None, []
    for ids in IDS.split(sizes, 1):
        output = step(model, ids, cache)
        cache = output.cache
        pieces.append(output.logits)
        assert torch.equal(output.last_logits, output.logits[:, -1])
    assert_close(torch.cat(pieces, 1), oracle.logits(model, IDS))
    assert torch.equal(cache.input_ids, IDS)


@pytest.mark.parametrize("family", tiny.CAUSAL + OTHER_KINDS)
def test_one_prefix_repeated_over_a_batch_with_a_mask_of_cache_and_new_tokens(family):
    model, prefix, endings = tiny.build(family), IDS[:1, :6], tiny.ids(3, 4, seed=1)
    mask = tiny.mask("1111111111", "1111111100", "1111111000")
    output = step(model, endings, step(model, prefix).cache.repeat(3), mask)
    oracle.assert_rows_as_alone(model, output.logits, torch.cat([prefix.expand(3, -1), endings], 1), mask)


@pytest.mark.parametrize("family", tiny.CACHING)
def test_cached_tokens_and_the_source_are_computed_once(family):
    model = tiny.build(family)
    counter = oracle.TokenCounter(model)
    step(model, IDS[:, 7:], step(model, IDS[:, :7]).cache)
    assert counter.columns == 11
    assert counter.encoder_runs == (family in tiny.SEQ2SEQ)


@pytest.mark.parametrize("family", tiny.CAUSAL + OTHER_KINDS)
def test_a_cache_can_be_used_again(family):
    model = tiny.build(family)
    cache = step(model, IDS[:, :6]).cache
    step(model, tiny.ids(2, 3, seed=5), cache)
    assert cache.length == 6
    assert_close(step(model, IDS[:, 6:], cache).logits, oracle.logits(model, IDS)[:, 6:])


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_using_the_native_output_does_not_reach_the_cache(family):
    model = tiny.build(family)
    output = step(model, IDS[:, :6])
    oracle.resume(model, IDS[:, :7], output.native[1])
    assert_close(step(model, IDS[:, 6:], output.cache).logits, oracle.logits(model, IDS)[:, 6:])


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_the_cache_keeps_its_own_copy_of_the_tokens(family):
    model, ids, mask = tiny.build(family), IDS[:, :4].clone(), tiny.mask("1111", "1110")
    cache = step(model, ids, mask=mask).cache
    ids.zero_(), mask.zero_()
    assert torch.equal(cache.input_ids, IDS[:, :4])
    assert torch.equal(cache.attention_mask, tiny.mask("1111", "1110"))


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_the_model_and_its_config_are_not_changed(family):
    model = tiny.build(family)
    settings = copy.deepcopy(vars(model.config))
    flags = [(m.training, getattr(m, "output_attentions", None), len(m._forward_hooks)) for m in model.modules()]
    step(model, IDS[:, 6:], step(model, IDS[:, :6]).cache, output_attentions=True)
    assert vars(model.config) == settings
    assert flags == [
        (m.training, getattr(m, "output_attentions", None), len(m._forward_hooks)) for m in model.modules()
    ]


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_without_use_cache_the_prefix_is_still_remembered(family):
    model = tiny.build(family)
    cache = step(model, IDS[:, :6], use_cache=False).cache
    assert (cache.length, cache.layers) == (6, ())
    assert_close(step(model, IDS[:, 6:], cache).logits, oracle.logits(model, IDS)[:, 6:])


@pytest.mark.parametrize("family", tiny.CACHING)
def test_a_config_that_turns_the_cache_off_is_overruled(family):
    model = tiny.build(family, **({"use_cache": False} if tiny.released("2.9") else {"output_past": False}))
    assert len(step(model, IDS).cache.layers) == 3


@pytest.mark.parametrize("family", tiny.CACHING)
def test_donating_spends_the_handle_and_frees_its_tensors(family):
    model = tiny.build(family)
    with torch.no_grad():
        first = step(model, IDS[:, :6])
        fork = first.cache.keep(6)
        second = step(model, IDS[:, 6:], first.cache, donate=True)
        assert_close(second.logits, oracle.logits(model, IDS)[:, 6:])
        assert_close(step(model, IDS[:, 6:], fork).logits, second.logits)
        with pytest.raises(compat.InputError, match="donate"):
            step(model, IDS[:, 6:], first.cache)
    assert repr(first.cache) == "KVCache(donated)"


@pytest.mark.skipif(tiny.released(before="4.48"), reason="upstream frees nothing early while caches are tuples")
def test_a_donated_layer_is_freed_before_the_next_one_runs():
    model, alive = tiny.build("llama"), []
    with torch.no_grad():
        output = step(model, IDS[:, :6])
        first_keys = weakref.ref(output.cache.layers[0].keys)
        model.model.layers[-1].register_forward_hook(lambda *_: alive.append(first_keys() is not None))
        step(model, IDS[:, 6:], output.cache)
        step(model, IDS[:, 6:], output.cache, donate=True)
    assert alive == [True, False]


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_embeddings_stand_in_for_ids(family):
    model = tiny.build(family)
    embeds = model.get_input_embeddings()(IDS)
    cache = compat.forward(model, {"inputs_embeds": embeds[:, :6]}).cache
    output = compat.forward(model, inputs_embeds=embeds[:, 6:], cache=cache)
    assert_close(output.logits, oracle.logits(model, IDS)[:, 6:])
    assert output.cache.input_ids is None


def test_token_types_and_positions_are_passed_on():
    model, types, positions = tiny.build("gpt2"), IDS % 2, torch.arange(3, 14).expand(2, -1).contiguous()
    cache = compat.forward(model, IDS[:, :6], token_type_ids=types[:, :6], position_ids=positions[:1, :6]).cache
    output = compat.forward(model, IDS[:, 6:], token_type_ids=types[:, 6:], position_ids=positions[:, 6:], cache=cache)
    assert_close(output.logits, oracle.plain(model, IDS, token_type_ids=types, position_ids=positions)[0][:, 6:])


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_logits_to_keep(family):
    model = tiny.build(family)
    output = step(model, IDS[:, 6:], step(model, IDS[:, :6]).cache, logits_to_keep=2)
    assert_close(output.logits, oracle.logits(model, IDS)[:, -2:])


@pytest.mark.parametrize("inputs", [[5, 6, 7], [[5, 6, 7]], torch.tensor([5, 6, 7]).int(), {"input_ids": [5, 6, 7]}])
def test_every_form_of_inputs(inputs):
    model = tiny.build("gpt2")
    assert_close(compat.forward(model, inputs).logits, oracle.logits(model, torch.tensor([[5, 6, 7]])))


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_a_model_without_a_head(family):
    model = tiny.build(family).base_model
    output = compat.forward(model, IDS[:, 6:], cache=compat.forward(model, IDS[:, :6]).cache)
    assert output.logits is None
    with_head = tiny.build(family)
    counter = oracle.TokenCounter(with_head)
    compat.forward(with_head, IDS[:, :1], cache=output.cache)
    assert counter.columns == 1
    assert_close(output.last_hidden_state, oracle.logits(model, IDS)[:, 6:])


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_threads_share_one_model_and_one_cache(family):
    model, barrier = tiny.build(family), threading.Barrier(4)
    cache = step(model, IDS[:, :6]).cache
    endings = [tiny.ids(2, 3, seed) for seed in range(4)]

    def work(ending):
        barrier.wait()
        return step(model, ending, cache).logits

    with ThreadPoolExecutor(4) as pool:
        for ending, actual in zip(endings, pool.map(work, endings)):
            assert_close(actual, oracle.logits(model, torch.cat([IDS[:, :6], ending], 1))[:, 6:])


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="torch 1.x has no compile")
def test_a_compiled_model_is_called_through_its_wrapper():
    model, graphs = tiny.build("gpt2"), []
    compiled = torch.compile(model, backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    output = compat.forward(compiled, IDS[:, 6:], cache=compat.forward(model, IDS[:, :6]).cache)
    assert_close(output.logits, oracle.logits(model, IDS)[:, 6:])
    assert graphs
