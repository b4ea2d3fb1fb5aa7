"""Wrong input gets an InputError that names the cause, and the cache stays usable."""

import oracle
import pytest
import tiny
import torch
from driving import step
from oracle import assert_close

import compat
from compat import InputError, KVCache

IDS = tiny.ids(2, 9)
NEW = IDS[:, 6:]
MISTAKES = {
    "batch size": ({"ids": tiny.ids(4, 3)}, "batch size"),
    "mask width": ({"mask": torch.ones(2, 5)}, r"attention_mask has the shape \[2, 5\].*3.*9"),
    "mask rows": ({"mask": torch.ones(1, 3)}, "attention_mask has the shape"),
    "additive mask": ({"mask": torch.full((2, 3), -1e4)}, "only 1 .* and 0"),
    "mask that contradicts the cache": ({"mask": tiny.mask("111111111", "001111111")}, "first 6 columns"),
    "float ids": ({"ids": NEW.float()}, "integers.*float32"),
    "ids past the vocabulary": ({"ids": NEW + 100}, "vocabulary"),
    "negative ids": ({"ids": NEW - 100}, "vocabulary"),
    "no tokens": ({"ids": NEW[:, :0]}, "no tokens"),
    "three axes": ({"ids": NEW[:, None]}, "shape"),
    "misspelt keyword": ({"atention_mask": torch.ones(2, 3)}, "'atention_mask'. Did you mean 'attention_mask'"),
    "old keyword": ({"past_key_values": ()}, "cache="),
    "labels width": ({"labels": IDS}, "labels has the shape"),
    "gap in cache_position": ({"cache_position": torch.arange(7, 10)}, "cache of 6"),
}


@pytest.mark.parametrize("family", tiny.CAUSAL)
@pytest.mark.parametrize("mistake", MISTAKES)
def test_forward(family, mistake):
    model, (arguments, cause) = tiny.build(family), MISTAKES[mistake]
    cache = step(model, IDS[:, :6]).cache
    with pytest.raises(InputError, match=cause):
        step(model, **{"ids": NEW, **arguments}, cache=cache, donate=True)
    assert_close(step(model, NEW, cache).logits, oracle.logits(model, IDS)[:, 6:])


@pytest.mark.parametrize("family", tiny.present("gpt2", "opt", "bart"))
def test_more_tokens_than_the_position_table_has_rows(family):
    model, ids = tiny.build(family), tiny.ids(1, 41)
    cache = step(model, ids[:, :38]).cache
    with pytest.raises(InputError, match=r"41 tokens.*40 positions"):
        step(model, ids[:, 38:], cache)
    assert_close(step(model, ids[:, 38:40], cache).logits, oracle.logits(model, ids[:, :40])[:, 38:])


@pytest.mark.parametrize(("family", "limit"), [("bert", 40), ("roberta", 38)])
def test_the_position_table_of_an_encoder(family, limit):
    model = tiny.build(family)
    assert compat.forward(model, tiny.ids(1, limit)).logits.shape[1] == limit
    with pytest.raises(InputError, match=f"{limit} positions"):
        compat.forward(model, tiny.ids(1, limit + 1))


def test_the_position_table_of_a_source():
    with pytest.raises(InputError, match=r"encoder.*40 positions"):
        compat.forward(tiny.build("bart"), tiny.ids(1, 41), decoder_input_ids=[2])


@pytest.mark.parametrize("family", tiny.present("llama", "bloom", "t5"))
def test_models_without_a_position_table_have_no_limit(family):
    model, ids = tiny.build(family), tiny.ids(1, 50)
    assert_close(step(model, ids[:, 45:], step(model, ids[:, :45]).cache).logits, oracle.logits(model, ids)[:, 45:])


@pytest.mark.parametrize("as_tuples", [False, True])
@pytest.mark.parametrize("other", [{"n_layer": 2}, {"n_head": 2}, {"n_embd": 48}])
def test_a_cache_of_another_geometry(other, as_tuples):
    cache = step(tiny.build("gpt2", **other), IDS).cache
    with pytest.raises(InputError, match="another architecture"):
        step(tiny.build("gpt2"), NEW, KVCache.from_tuples(cache.to_tuples()) if as_tuples else cache)


@pytest.mark.parametrize("family", [family for family in tiny.CAUSAL if family != "gpt2"])
def test_a_cache_of_another_family_with_the_same_geometry(family):
    with pytest.raises(InputError, match=f"another architecture.*gpt2.*{family}"):
        step(tiny.build(family), NEW, step(tiny.build("gpt2"), IDS).cache)


def test_a_cache_of_another_dtype():
    model = tiny.build("gpt2")
    with pytest.raises(InputError, match="float64"):
        step(model, NEW, step(model, IDS).cache.to(torch.float64))


def test_an_encoder_takes_no_cache():
    with pytest.raises(InputError, match="takes no cache"):
        step(tiny.build("bert"), NEW, step(tiny.build("gpt2"), IDS).cache)


@pytest.mark.parametrize("family", tiny.SEQ2SEQ)
def test_another_source_beside_the_cache(family):
    model = tiny.build(family)
    cache = step(model, IDS[:, :6]).cache
    with pytest.raises(InputError, match="another source"):
        compat.forward(model, tiny.ids(2, 5, seed=1), decoder_input_ids=NEW, cache=cache)
    with pytest.raises(InputError, match="decoder_input_ids"):
        compat.forward(model, oracle.SOURCE)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model, cache: compat.forward(model, "some text"), "compat.encode"),
        (lambda model, cache: compat.forward(model, NEW, cache="prefix"), "KVCache"),
        (lambda model, cache: compat.forward(torch.nn.Linear(1, 1), NEW), "transformers model"),
        (lambda model, cache: compat.forward(model, compat.as_inputs(NEW), attention_mask=NEW * 0), "twice"),
        (lambda model, cache: compat.forward(model, NEW, labels=NEW + 100), "labels holds"),
        (lambda model, cache: cache.keep(10), "length of 9"),
        (lambda model, cache: cache.keep(-1), "from 0"),
        (lambda model, cache: cache.drop(1.5), "integer"),
        (lambda model, cache: cache.repeat(0), "at least 1"),
        (lambda model, cache: cache.select([2]), "batch size is 2"),
        (lambda model, cache: cache.select([]), "at least one row"),
        (lambda model, cache: cache.to(torch.int64), "floating-point"),
        (lambda model, cache: KVCache.from_tuples([(torch.zeros(2, 3),) * 2]), "Layer 0"),
        (lambda model, cache: KVCache.from_tuples([cache.to_tuples()[0], cache.keep(2).to_tuples()[1]]), "Layer 1"),
        (lambda model, cache: KVCache.from_tuples(cache.to_tuples(), input_ids=NEW), r"\[2, 9\]"),
    ],
)
def test_other_calls(call, cause):
    model = tiny.build("gpt2")
    with pytest.raises(InputError, match=cause) as caught:
        call(model, step(model, IDS).cache)
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, compat.CompatError)
