"""Every real token gets the logits that it would get unpadded."""

import oracle
import pytest
import tiny
import torch
import transformers
from driving import step
from oracle import assert_close

import compat

MASKS = {
    "right": ("1111111|111|1", "1111111|100|0", "1110000|000|0"),
    "left": ("1111111|111|1", "0001111|111|1", "0000001|111|1"),
    "hole after the prefix": ("1111111|111|1", "1111000|111|1", "1100000|110|1"),
    "scattered": ("1011101|011|1", "0110011|101|0", "0000000|001|1"),
}


@pytest.mark.parametrize("family", tiny.CAUSAL + tiny.present("mistral", "mamba"))
@pytest.mark.parametrize("pattern", MASKS)
@pytest.mark.parametrize("pad_with", ["the pad id", "other tokens"])
def test_padded_pieces(family, pattern, pad_with):
    model, cache, stop = tiny.build(family), None, 0
    mask = tiny.mask(*(row.replace("|", "") for row in MASKS[pattern]))
    ids = tiny.ids(3, 11).masked_fill(mask == 0, tiny.PAD) if pad_with == "the pad id" else tiny.ids(3, 11)
    for size in (7, 3, 1):
        start, stop = stop, stop + size
        output = step(model, ids[:, start:stop], cache, mask[:, start:stop])
        oracle.assert_rows_as_alone(model, output.logits, ids[:, :stop], mask[:, :stop])
        cache = output.cache
    assert torch.equal(cache.attention_mask, mask)


@pytest.mark.parametrize("family", tiny.CACHING)
def test_a_hole_does_not_cost_the_cache(family):
    model, ids = tiny.build(family), tiny.ids(2, 10)
    cache = step(model, ids[:, :7], mask=tiny.mask("1111111", "1111000")).cache
    counter = oracle.TokenCounter(model)
    step(model, ids[:, 7:], cache)
    assert counter.tokens == 2 * 3


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_last_logits_are_those_of_the_last_real_token(family):
    model, ids = tiny.build(family), tiny.ids(3, 5)
    last = step(model, ids, mask=tiny.mask("11111", "11100", "01110")).last_logits
    for actual, row in zip(last, (ids[0], ids[1, :3], ids[2, 1:4])):
        assert_close(actual, oracle.logits(model, row[None])[0, -1])


def test_a_row_without_a_new_token_has_no_last_logits():
    output = compat.forward(tiny.build("gpt2"), tiny.ids(2, 2), attention_mask=tiny.mask("11", "00"))
    with pytest.raises(compat.InputError, match="Row 1"):
        _ = output.last_logits


def test_a_real_token_may_have_the_pad_id():
    model, ids = tiny.build("bart"), torch.tensor([[5, 6, tiny.PAD, 7]])
    expected = oracle.logits(model, ids)
    for use_cache in (True, False):
        assert_close(step(model, ids, use_cache=use_cache).logits, expected)


def test_rows_of_unequal_length():
    model = tiny.build("gpt2")
    last = compat.forward(model, [[5, 6, 7], [8]]).last_logits
    assert_close(last[1], oracle.logits(model, torch.tensor([[8]]))[0, -1])


@pytest.mark.parametrize("family", tiny.SEQ2SEQ)
@pytest.mark.parametrize("rows", [("111111", "111000"), ("111111", "000111"), ("110111", "010110")])
def test_a_padded_source(family, rows):
    model, source, mask, target = tiny.build(family), tiny.ids(2, 6, seed=3), tiny.mask(*rows), tiny.ids(2, 5)
    inputs = {"input_ids": source, "attention_mask": mask}
    cache = compat.forward(model, inputs, decoder_input_ids=target[:, :2]).cache
    output = compat.forward(model, inputs, decoder_input_ids=target[:, 2:], cache=cache)
    for row in range(2):
        expected = oracle.logits(model, target[row][None], source[row][mask[row] == 1][None])
        assert_close(output.logits[row], expected[0, 2:])


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_padding_does_not_count_against_the_position_table(family):
    model, ids = tiny.build(family), tiny.ids(2, 45)
    mask = tiny.mask("1" * 35 + "0" * 10, "0" * 10 + "1" * 35)
    output = step(model, ids[:, 42:], step(model, ids[:, :42], mask=mask[:, :42]).cache, mask)
    oracle.assert_rows_as_alone(model, output.logits, ids, mask)


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize("rows", [("111111",) * 2, ("111111", "111000"), ("001111", "101101")])
def test_an_encoder(family, rows):
    model, ids, mask = tiny.build(family), tiny.ids(2, 6), tiny.mask(*rows)
    output = compat.forward(model, ids, attention_mask=mask)
    assert output.cache is None
    oracle.assert_rows_as_alone(model, output.logits, ids, mask)


@pytest.mark.parametrize("name", ["Bert", "Bart", "GPT2"] if tiny.released("3.4") else ["Bert", "Bart"])
@pytest.mark.parametrize("rows", [("111111", "111000"), ("111111", "000111")])
def test_a_classifier(name, rows):
    model = tiny.build_for_upstream(name.lower(), getattr(transformers, name + "ForSequenceClassification"))
    ids, mask = tiny.ids(2, 6), tiny.mask(*rows)
    ids[0, -1] = ids[1, rows[1].rindex("1")] = tiny.END
    output = compat.forward(model, ids, attention_mask=mask)
    assert output.cache is None
    for row in range(2):
        assert_close(output.logits[row], model(ids[row][mask[row] == 1][None])[0][0])
