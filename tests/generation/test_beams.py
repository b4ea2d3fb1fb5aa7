"""Beam search gives each row, on every release, what the newest release gives it alone."""

import oracle
import pytest
import tiny
import torch
from driving import continued, real_rows
from test_generate import MASKS, padded, without_repeats

import compat

BEAMS, LENGTH = 3, 6


def best_beams(model, prompt, end, length_penalty=1.0, early_stopping=False):
    """The finished beams of one row, best first, by uncached calls. No pair of tokens may repeat."""
    running, finished = [(0.0, [])], []
    for length in range(1, LENGTH + 1):
        wholes = [prompt.tolist() + tokens for _, tokens in running]
        rows = oracle.logits(model, torch.tensor(wholes))[:, -1].log_softmax(-1)
        candidates = [
            (total + score, [*tokens, token])
            for (total, tokens), whole, row in zip(running, wholes, rows)
            for token, score in enumerate(without_repeats(2)(whole, row).tolist())
        ]
        candidates.sort(reverse=True)
        ended = [(total, tokens) for total, tokens in candidates[:BEAMS] if tokens[-1] == end or length == LENGTH]
        finished += [(total / length**length_penalty, tokens) for total, tokens in ended]
        finished = sorted(finished, reverse=True)[:BEAMS]
        running = [candidate for candidate in candidates if candidate[1][-1] != end][:BEAMS]
        if len(finished) == BEAMS and (early_stopping or running[0][0] / length**length_penalty <= finished[-1][0]):
            break
    return [tokens for _, tokens in finished]


@pytest.mark.parametrize("family", tiny.CAUSAL)
@pytest.mark.parametrize(
    ("side", "rules"), list(zip(MASKS, [{}, {"length_penalty": 2.0}, {"length_penalty": 0.5, "early_stopping": True}]))
)
@torch.no_grad()
def test_each_row_gets_the_beams_that_it_gets_alone(family, side, rules):
    model, (ids, mask, rows) = tiny.build(family), padded(side)
    end = oracle.greedy(model, rows[1], 3)[-1]
    options = {"num_beams": BEAMS, "num_return_sequences": 2, "eos_token_id": end, "no_repeat_ngram_size": 2, **rules}
    expected = [best_beams(model, row, end, **rules)[:2] for row in rows]
    assert real_rows(continued(model, ids, mask, **options)) == [tokens for pair in expected for tokens in pair]
    if tiny.released("4.57") and family in tiny.DECODERS:  # so `best_beams` follows the newest rules
        for row, pair in zip(rows, expected):
            own = model.generate(row[None], attention_mask=torch.ones_like(row[None]), max_new_tokens=LENGTH, **options)
            assert [beam[len(row) :][: len(tokens)] for beam, tokens in zip(own.tolist(), pair)] == pair


@pytest.mark.parametrize("family", tiny.SEQ2SEQ)
def test_beams_of_an_encoder_decoder_find_the_likeliest_pair(family):
    model = tiny.build(family)
    pairs = torch.stack([torch.full((61,), tiny.START, dtype=torch.long), torch.arange(61)], 1)
    scores = oracle.logits(model, pairs).log_softmax(-1)
    first = scores[0, 0].topk(8)
    best = int((first[0][:, None] + scores[first[1], 1]).argmax())
    output = compat.generate(model, oracle.SOURCE, num_beams=8, max_new_tokens=2, eos_token_id=None)
    assert output.new_tokens.tolist() == [[int(first[1][best // 61]), best % 61]]
