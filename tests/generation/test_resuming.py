"""Caches into and out of generate."""

import threading
from concurrent.futures import ThreadPoolExecutor

import oracle
import pytest
import tiny
import torch
from driving import continued, real_rows, step

import compat
from compat import InputError, KVCache, UnsupportedError

IDS = tiny.prompts(2, 9)
MORE = tiny.ids(6, 3, seed=2)
EVERY_KIND = tiny.CAUSAL + tiny.present("mistral", "mamba")


def greedy_rows(model, ids, count=6, **options):
    return [oracle.greedy(model, row, count, **options) for row in ids]


@pytest.mark.parametrize("family", EVERY_KIND)
@pytest.mark.parametrize(
    ("cached", "reused"),
    [
        (IDS[:, :6], 6),
        (IDS, 8),
        (torch.cat([IDS, MORE[:2]], 1), 8),
        (torch.cat([IDS[:, :4], MORE[:2], IDS[:, 7:]], 1), 4),
        (torch.stack([IDS[0, :7], torch.cat([IDS[1, :2], IDS[0, 2:7]])]), 2),
    ],
    ids=["a prefix", "the whole prompt", "more than the prompt", "differs midway", "one row differs"],
)
def test_exactly_the_matching_prefix_is_reused(family, cached, reused):
    model = tiny.build(family)
    cache, expected = step(model, cached).cache, greedy_rows(model, IDS)
    counter = oracle.TokenCounter(model)
    assert continued(model, IDS, cache=cache).new_tokens.tolist() == expected
    if family in tiny.CACHING:
        assert (counter.columns, counter.encoder_runs) == (9 - reused + 5, 0)
    assert torch.equal(cache.input_ids, cached)


@pytest.mark.parametrize("family", EVERY_KIND)
@pytest.mark.parametrize("overlap", [0, 1])
def test_a_chat_is_resumed_from_its_tail_with_a_full_mask_and_cache_position(family, overlap):
    model = tiny.build(family)
    output = continued(model, IDS[:1, :4], max_new_tokens=3)
    for turn in MORE[:3]:
        whole, start = torch.cat([output.sequences, turn[None]], 1), output.sequences.shape[1] - overlap
        expected, counter = greedy_rows(model, whole, 3), oracle.TokenCounter(model)
        positions = torch.arange(start, whole.shape[1])
        mask = torch.ones_like(whole)
        output = continued(
            model, whole[:, start:], mask, cache=output.cache, cache_position=positions, max_new_tokens=3
        )
        assert output.sequences.tolist() == [whole[0].tolist() + expected[0]]
        assert family not in tiny.CACHING or counter.columns == 1 + 3 + 2


def test_penalties_see_the_whole_sequence_when_only_the_tail_is_given():
    model = tiny.build("gpt2")
    first = continued(model, IDS[:1])
    whole = torch.cat([first.sequences, first.new_tokens[:, :1]], 1)

    def adjust(ids, scores):
        return scores.index_fill(0, torch.tensor(ids), float("-inf"))

    output = continued(model, whole[:, -1:], cache=first.cache, cache_position=[15], no_repeat_ngram_size=1)
    assert output.new_tokens.tolist() == greedy_rows(model, whole, adjust=adjust) != greedy_rows(model, whole)


@pytest.mark.parametrize(("positions", "cause"), [([7, 8, 9], "gap"), ([6, 8, 9], "count up"), ([6, 7], "3 tokens")])
def test_a_wrong_cache_position(positions, cause):
    model = tiny.build("gpt2")
    with pytest.raises(InputError, match=cause):
        continued(model, IDS[:, 6:], cache=step(model, IDS[:, :6]).cache, cache_position=torch.tensor(positions))


SEARCHES = {
    "greedy": {},
    "samples": {"do_sample": True, "num_return_sequences": 3},
    "beams": {"num_beams": 3},
    "several beams": {"num_beams": 4, "num_return_sequences": 3},
}


@pytest.mark.parametrize("family", EVERY_KIND)
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("rows", [("111111111",) * 2, ("111111111", "111111000")])
def test_the_returned_cache_belongs_to_the_returned_rows(family, search, rows):
    model, mask = tiny.build(family), tiny.mask(*rows)
    end = oracle.greedy(model, IDS[0], 3)[-1]
    cache = step(model, IDS[:, :4]).cache if rows[0] == rows[1] else None
    output = continued(model, IDS, mask, cache=cache, eos_token_id=end, **SEARCHES[search])
    more = MORE[: len(output.sequences)]
    assert (output.cache.batch_size, output.cache.length) == output.sequences.shape
    whole_mask = torch.cat([output.attention_mask, torch.ones_like(more)], 1)
    logits = step(model, more, output.cache).logits
    oracle.assert_rows_as_alone(model, logits, torch.cat([output.sequences, more], 1), whole_mask)


@pytest.mark.parametrize("family", tiny.CACHING)
def test_the_last_token_is_counted_and_fed_on_the_next_use(family):
    model = tiny.build(family)
    output = continued(model, IDS)
    cache, whole = output.cache, torch.cat([output.sequences, MORE[:2, :1]], 1)
    expected = oracle.logits(model, whole)[:, -1]
    oracle.assert_close(oracle.resume(model, whole, cache.to_native(model)), expected)
    oracle.assert_close(step(model, whole[[1], -1:], cache.select([1])).last_logits, expected[[1]])
    oracle.assert_close(step(model, whole[:, -3:], cache.drop(2), labels=whole[:, -3:]).last_logits, expected)
    with pytest.raises(UnsupportedError, match=r"drop\(1\)"):
        cache.to_tuples()
    assert cache.drop(1).to_tuples()[0][0].shape[2] == 14


@pytest.mark.parametrize("family", tiny.CACHING)
def test_a_native_cache_is_taken_for_the_prefix(family):
    model = tiny.build_for_upstream(family)
    native, expected = oracle.native_cache(model, IDS[:, :6]), greedy_rows(model, IDS)
    counter = oracle.TokenCounter(model)
    for _ in range(2):
        assert continued(model, IDS, cache=native).sequences[:, 9:].tolist() == expected
    assert counter.columns == 2 * (3 + 5)


def test_a_tail_after_unknown_tokens():
    model = tiny.build("gpt2")
    cache = KVCache.from_tuples(step(model, IDS[:, :6]).cache.to_tuples())
    output = continued(model, IDS[:, 6:], cache=cache, cache_position=[6, 7, 8])
    assert output.new_tokens.tolist() == greedy_rows(model, IDS)
    with pytest.raises(UnsupportedError, match="not whole"):
        _ = output.sequences
    with pytest.raises(UnsupportedError, match="whole sequence"):
        continued(model, IDS[:, 6:], cache=cache, cache_position=[6, 7, 8], repetition_penalty=2.0)
    with pytest.raises(InputError, match="6 tokens that it does not know"):
        continued(model, IDS[:, :3], cache=cache)


def test_one_cached_row_serves_a_padded_batch():
    model, mask = tiny.build("gpt2"), tiny.mask("111111111", "111111100")
    ids = torch.cat([IDS[[0, 0], :6], MORE[:2]], 1)
    output = continued(model, ids, mask, cache=step(model, IDS[:1, :6]).cache)
    assert real_rows(output) == greedy_rows(model, [ids[0], ids[1, :7]])


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_eight_threads_share_one_model_and_one_cache(family):
    model, barrier = tiny.build(family), threading.Barrier(8)
    cache = continued(model, IDS[:1, :4], max_new_tokens=2).cache
    prompts = [torch.cat([cache.input_ids, tiny.ids(1, 3, seed)], 1) for seed in range(8)]

    def work(number):
        barrier.wait()
        if number % 2:
            return torch.cat(list(continued(model, prompts[number], cache=cache, call=compat.stream)), 1).tolist()
        return continued(model, prompts[number], cache=cache).new_tokens.tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [greedy_rows(model, prompt) for prompt in prompts]


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="torch 1.x has no compile")
def test_a_compiled_model():
    model, runs = tiny.build("gpt2"), []

    def backend(graph, inputs):
        return lambda *args: runs.append(1) or graph(*args)

    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend)
    chunks = continued(compiled, IDS, cache=step(model, IDS[:, :6]).cache, call=compat.stream, max_new_tokens=3)
    assert torch.cat(list(chunks), 1).tolist() == greedy_rows(model, IDS, 3)
    assert len(runs) >= 3
