"""Hidden states and attentions line up with the new tokens, whatever the route."""

import oracle
import pytest
import tiny
import torch
from driving import step
from oracle import assert_close

import compat

IDS = tiny.ids(2, 8)
BOTH = {"output_hidden_states": True, "output_attentions": True}


def upstream(family, ids):
    """The decoder's hidden states and attentions, from a model that was built to give them."""
    model = tiny.build(family, attn_implementation="eager", **(BOTH if tiny.released(before="3") else {}))
    if family == "bart" and tiny.released(before="4.1"):
        return old_bart(model, ids)
    if family == "t5" and tiny.released("2.9", before="3"):
        return old_t5(model, ids)
    if tiny.released("3.1"):
        output, prefix = oracle.plain(model, ids, **BOTH), "decoder_" * oracle.is_seq2seq(model)
        return output[prefix + "hidden_states"], output[prefix + "attentions"]
    output = oracle.plain(model, ids, **(BOTH if tiny.released("3") else {}))
    return output[1:3] if oracle.is_seq2seq(model) else output[-2:]


def old_bart(model, ids):
    """Its own list of hidden states is one short, so they are read at the layers."""
    hidden, attentions, layers = [], [], model.model.decoder.layers
    layers[0].register_forward_pre_hook(lambda _, args: hidden.append(args[0].transpose(0, 1)))
    for layer in layers:
        layer.register_forward_hook(lambda _, args, output: hidden.append(output[0].transpose(0, 1)))
        layer.register_forward_hook(lambda _, args, output: attentions.append(output[1]))
    oracle.plain(model, ids, **(BOTH if tiny.released("3") else {}))
    return hidden, attentions


def old_t5(model, ids):
    """Its own forward is wrong when it returns attentions, so they are read in the layers of one that does not."""
    plain, attentions = tiny.build("t5", output_hidden_states=True), []
    for block, speaking in zip(plain.decoder.block, model.decoder.block):
        attention = block.layer[0].SelfAttention
        attention.forward = recording(attention.forward, speaking.layer[0].SelfAttention, attentions)
    return oracle.plain(plain, ids)[1], attentions


def recording(forward, speaking, attentions):
    def both(*args, **keywords):
        attentions.append(speaking(*args, **keywords)[2])
        return forward(*args, **keywords)

    return both


@pytest.mark.parametrize("family", [*tiny.CAUSAL, "bert"])
def test_without_a_cache(family):
    output = step(tiny.build(family), IDS, **BOTH)
    hidden, attentions = upstream(family, IDS)
    assert (len(output.hidden_states), len(output.attentions)) == (4, 3)
    for actual, expected in zip([*output.hidden_states, *output.attentions], [*hidden, *attentions]):
        assert_close(actual, expected)


@pytest.mark.parametrize("family", tiny.CAUSAL)
@pytest.mark.parametrize("rows", [("11111111",) * 2, ("11100111", "01111110")])
def test_after_a_cache(family, rows):
    model, mask = tiny.build(family), tiny.mask(*rows)
    output = step(model, IDS[:, 5:], step(model, IDS[:, :5], mask=mask[:, :5]).cache, mask, **BOTH)
    oracle.assert_rows_as_alone(model, output.logits, IDS, mask)
    assert (len(output.hidden_states), len(output.attentions)) == (4, 3)
    for row, real in enumerate(mask == 1):
        hidden, attentions = upstream(family, IDS[row][real][None])
        new = int(real[5:].sum())
        for actual, expected in zip(output.hidden_states, hidden):
            assert_close(actual[row][real[5:]], expected[0, -new:])
        for actual, expected in zip(output.attentions, attentions):
            assert_close(actual[row][:, real[5:]][:, :, real], expected[0, :, -new:])


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_each_comes_only_when_asked_for(family):
    model = tiny.build(family)
    for _ in range(2):  # asking must leave nothing behind that changes the next call
        hidden, attentions = step(model, IDS, output_hidden_states=True), step(model, IDS, output_attentions=True)
        assert (len(hidden.hidden_states), hidden.attentions) == (4, None)
        assert (attentions.hidden_states, len(attentions.attentions)) == (None, 3)
        assert_close(hidden.logits, attentions.logits)


@pytest.mark.skipif(not tiny.present("mamba"), reason="this release has no model without attention")
def test_attentions_are_never_silently_none():
    with pytest.raises(compat.UnsupportedError, match="attentions"):
        compat.forward(tiny.build("mamba"), IDS, output_attentions=True)


def test_repr_is_short():
    output = compat.forward(tiny.build("gpt2"), torch.tensor([[5, 6]]))
    assert repr(output).startswith("ForwardOutput(logits=[1, 2, 61], cache=KVCache(length=2, batch_size=1, layers=3")


@pytest.mark.skipif(tiny.released(before="4.57"), reason="upstream's own forward cannot be exported")
@torch.no_grad()
def test_a_module_that_calls_forward_can_be_exported():
    class Scorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = tiny.build("llama")

        def forward(self, ids):
            return compat.forward(self.model, ids).logits

    scorer, ids, other = Scorer(), tiny.ids(1, 8), tiny.ids(1, 8, seed=1)
    scorer(ids)
    oracle.assert_close(torch.export.export(scorer, (ids,)).module()(other), oracle.logits(scorer.model, other))
