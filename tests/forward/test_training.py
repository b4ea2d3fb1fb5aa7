"""Losses and gradients."""

import oracle
import pytest
import tiny
import torch
import transformers
from driving import step
from oracle import assert_close
from torch.nn.functional import cross_entropy

import compat

IDS, LABELS = tiny.ids(2, 9), tiny.ids(2, 9, seed=7)
NO_DROPOUT = {
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "opt": {"dropout": 0.0},
    "bart": {"dropout": 0.0},
    "t5": {"dropout_rate": 0.0},
}
CHECKPOINTING = tiny.CAUSAL if tiny.released("4.11") else ["gpt2"] * tiny.released("3.4")


def expected_loss(model, mask, cached):
    """Each row alone; a decoder-only model scores each new token from the new token before it."""
    scores, targets = [], []
    for ids, labels, real in zip(IDS, LABELS, mask == 1):
        new = int(real[cached:].sum())
        logits, labels = oracle.logits(model, ids[real][None])[0, -new:], labels[real][-new:]
        is_shifted = model.config.model_type not in ("bart", "t5", "bert")
        scores.append(logits[:-1] if is_shifted else logits)
        targets.append(labels[1:] if is_shifted else labels)
    return cross_entropy(torch.cat(scores), torch.cat(targets))


def gradients(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([(0 * p if p.grad is None else p.grad).flatten() for p in model.parameters()])


@pytest.mark.parametrize("family", tiny.CAUSAL)
@pytest.mark.parametrize("cached", [0, 4])
@pytest.mark.parametrize("rows", [("111111111",) * 2, ("111111111", "111111100"), ("001111111", "110101101")])
def test_loss_and_gradients(family, cached, rows):
    model, mask = tiny.build(family), tiny.mask(*rows)
    cache = step(model, IDS[:, :cached], mask=mask[:, :cached]).cache if cached else None
    counter = oracle.TokenCounter(model)
    output = step(model, IDS[:, cached:], cache, mask, labels=LABELS[:, cached:])
    assert counter.tokens <= 2 * (9 - cached) or family not in tiny.CACHING
    expected = expected_loss(model, mask, cached)
    assert_close(output.loss, expected)
    assert_close(gradients(model, output.loss), gradients(model, expected))
    assert output.cache.length == 9


@pytest.mark.parametrize("rows", [("111111111",) * 2, ("001111111", "111111100")])
def test_the_loss_of_an_encoder(rows):
    model, mask = tiny.build("bert"), tiny.mask(*rows)
    assert_close(step(model, IDS, mask=mask, labels=LABELS).loss, expected_loss(model, mask, 0))


@pytest.mark.skipif(tiny.released(before="3.4"), reason="GPT-2 has no classifier yet")
def test_the_loss_of_a_classifier_that_looks_for_its_pad_id():
    model, labels = tiny.build("gpt2", transformers.GPT2ForSequenceClassification), torch.tensor([1, 0])
    loss = step(model, IDS, mask=tiny.mask("111111111", "000111111"), labels=labels).loss
    assert_close(loss, cross_entropy(torch.cat([model(IDS[:1])[0], model(IDS[1:, 3:])[0]]), labels))


@pytest.mark.parametrize("family", tiny.SEQ2SEQ)
def test_labels_alone_give_the_decoder_its_input(family):
    model = tiny.build(family)
    output = compat.forward(model, oracle.SOURCE.expand(2, -1), labels=[[7, 8, 9], [10, 11]])
    logits = oracle.logits(model, torch.tensor([[tiny.START, 7, 8], [tiny.START, 10, 11]]))
    assert_close(output.loss, cross_entropy(logits.flatten(0, 1), torch.tensor([7, 8, 9, 10, 11, -100])))


def checkpointed(family):
    model = tiny.build(family, **NO_DROPOUT.get(family, {}))
    if tiny.released("4.11"):
        model.gradient_checkpointing_enable()
    else:
        model.config.gradient_checkpointing = True
    return model


@pytest.mark.parametrize("family", CHECKPOINTING)
@pytest.mark.parametrize("prefix_in", ["training", "evaluation"])
def test_gradient_checkpointing_does_not_lose_the_prefix(family, prefix_in):
    model = checkpointed(family)
    cache = step(model.train(prefix_in == "training"), IDS[:, :4]).cache
    output = step(model.train(), IDS[:, 4:], cache, labels=LABELS[:, 4:])
    actual = gradients(model, output.loss)
    plain = tiny.build(family)
    assert_close(output.logits, oracle.logits(plain, IDS)[:, 4:])
    assert_close(actual, gradients(plain, expected_loss(plain, torch.ones_like(IDS), 4)))


@pytest.mark.skipif(tiny.released(before="4.3"), reason="GPT-2 keeps its cache under checkpointing")
def test_gradient_checkpointing_refuses_a_cache_of_unknown_tokens():
    model = checkpointed("gpt2")
    cache = compat.KVCache.from_tuples(step(model, IDS[:, :4]).cache.to_tuples())
    with pytest.raises(compat.UnsupportedError, match="input_ids"):
        step(model.train(), IDS[:, 4:], cache)


def test_layerdrop_leaves_no_cache_with_missing_layers():
    model = tiny.build("bart", decoder_layerdrop=0.7, dropout=0.0)
    for _ in range(4):
        cache = step(model.train(), IDS[:, :4]).cache
        assert_close(step(model.eval(), IDS[:, 4:], cache).logits, oracle.logits(model, IDS)[:, 4:])


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_gradients_reach_keys_and_values_that_the_caller_made(family):
    model = tiny.build(family)
    pairs = [
        tuple(tensor.detach().clone().requires_grad_() for tensor in pair)
        for pair in step(model, IDS[:, :4]).cache.to_tuples()
    ]
    step(model, IDS[:, 4:], compat.KVCache.from_tuples(pairs), labels=LABELS[:, 4:]).loss.backward()
    assert all(float(tensor.grad.abs().sum()) > 0 for pair in pairs for tensor in pair)
