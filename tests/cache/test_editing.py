"""map, clone and detach."""

import oracle
import pytest
import tiny
import torch
from driving import continued, step
from oracle import assert_close

import compat
from compat import InputError, KVCache, UnsupportedError

IDS = tiny.prompts(2, 11)
KEPT = [0, 1, 5, 6]


def prune(keys, values):
    return keys[:, :, KEPT], values[:, :, KEPT]


def with_columns_hidden(model, stop):
    """Upstream's logits after a full cache whose other columns are masked, one token at a time."""
    name, cache, logits = (
        "past_key_values" if tiny.released("3.1") else "past",
        oracle.native_cache(model, IDS[:, :7]),
        [],
    )
    for position in range(7, stop):
        mask = torch.tensor([[int(column in KEPT or column >= 7) for column in range(position + 1)]] * 2)
        keywords = {"attention_mask": mask, "position_ids": torch.full((2, 1), position, dtype=torch.long), name: cache}
        output, cache = model(IDS[:, position : position + 1], **keywords)[:2]
        logits.append(output)
    return torch.cat(logits, 1)


@pytest.mark.parametrize(
    "family", ["gpt2", "llama"] if tiny.released("4.38") else ["gpt2"]
)  # before, its tables end with the cache
def test_a_pruned_cache_keeps_its_positions(family, tmp_path):
    model = tiny.build(family)
    cache, expected = step(model, IDS[:, :7]).cache.map(prune), with_columns_hidden(model, 11)
    assert (cache.length, cache.layers[0].keys.shape[2], cache.input_ids) == (7, 4, None)
    first = step(model, IDS[:, 7:10], cache, mask=torch.ones(2, 10))
    assert_close(first.logits, expected[:, :3])
    first.cache.drop(1).save(tmp_path / "cache")
    assert_close(step(model, IDS[:, 9:], KVCache.load(tmp_path / "cache")).logits, expected[:, 2:])
    assert continued(model, IDS, cache=cache).new_tokens[:, 0].tolist() == expected[:, -1].argmax(1).tolist()
    for refused in (lambda: cache.drop(1), lambda: cache.to_native(model)):
        with pytest.raises(UnsupportedError):
            refused()


@pytest.mark.parametrize("family", tiny.present("bloom", "bart", "t5") if tiny.released("2.9") else ["bart"])
def test_a_model_that_counts_columns_refuses_a_pruned_cache(family):
    model = tiny.build(family)
    with pytest.raises(UnsupportedError, match="pruned"):
        step(model, IDS[:, 7:], step(model, IDS[:, :7]).cache.map(prune))


@pytest.mark.parametrize("family", tiny.CACHING)
def test_steering_is_used_and_leaves_the_original_alone(family):
    model = tiny.build(family)
    cache = step(model, IDS[:, :7]).cache
    steered = cache.map(lambda keys, values, layer: (keys, values + layer))
    by_hand = [(layer[0], layer[1] + number, *layer[2:]) for number, layer in enumerate(cache.to_tuples())]
    expected = oracle.resume(model, IDS[:, :8], KVCache.from_tuples(by_hand).to_native(model))
    assert_close(step(model, IDS[:, 7:8], steered).last_logits, expected)
    assert not torch.allclose(expected, oracle.logits(model, IDS)[:, 7], atol=1e-3)
    assert_close(step(model, IDS[:, 7:], cache.map(torch.clone).drop(0)).logits, oracle.logits(model, IDS)[:, 7:])
    assert steered.input_ids is None


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda keys, values: keys, "Layer 0"),
        (lambda keys, values: (keys[:, :1], values[:, :1]), "length alone"),
        (lambda keys, values, layer: (keys[:, :, layer:], values[:, :, layer:]), "Layer 1"),
        (lambda tensor: tensor.repeat(1, 1, 2, 1), "from 1 to 11"),
    ],
)
def test_a_wrong_edit(change, cause):
    with pytest.raises(InputError, match=cause):
        step(tiny.build("gpt2"), IDS).cache.map(change)


def test_a_padded_cache_is_not_pruned():
    cache = step(tiny.build("gpt2"), IDS, mask=tiny.mask("1" * 11, "0" + "1" * 10)).cache
    with pytest.raises(UnsupportedError, match="padded"):
        cache.map(prune)


@pytest.mark.parametrize("family", tiny.CACHING + tiny.present("mamba"))
def test_clone_compacts_and_detach_cuts_the_graph(family):
    model = tiny.build(family)
    cache = step(model, IDS[:, :9]).cache
    short, expected = cache.keep(6), oracle.logits(model, IDS)
    assert family == "mamba" or short.clone().nbytes < short.nbytes
    assert_close(step(model, IDS[:, 6:], short.clone()).logits, expected[:, 6:])
    model.requires_grad_(False)
    assert step(model, IDS[:, 9:], cache).logits.requires_grad
    assert not step(model, IDS[:, 9:], cache.detach()).logits.requires_grad


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_prefix_tuning_has_the_gradient_that_finite_differences_give(family):
    model = tiny.build(family).requires_grad_(False)
    pairs = step(model, IDS[:1, :4]).cache.to_tuples()

    def loss(scale):
        prefix = KVCache.from_tuples([(keys * scale, values * scale) for keys, values in pairs])
        return compat.forward(model, IDS, cache=prefix.repeat(2), labels=IDS).loss

    scale = torch.ones((), requires_grad=True)
    loss(scale).backward()
    assert float(scale.grad) == pytest.approx(float(loss(1.01) - loss(0.99)) / 0.02, rel=1e-2, abs=2e-3)
