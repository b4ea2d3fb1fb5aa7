"""The same numbers in every cell. Each is within half the promised tolerance of one recorded reference."""

import json
import runpy

import oracle
import pytest
import tiny
import torch
from driving import ROOT, step
from oracle import assert_close
from test_families import FAMILIES

import compat
from compat.testing import tiny_model

REFERENCE = json.loads((ROOT / "tests" / "data" / "reference.json").read_text())
SCORES = REFERENCE["distilgpt2"]["log_probabilities"]


@torch.no_grad()
def test_distilgpt2():
    model, tokenizer = compat.load_model("distilbert/distilgpt2"), compat.load_tokenizer("distilbert/distilgpt2")
    prefix = compat.forward(model, compat.encode(tokenizer, REFERENCE["distilgpt2"]["prefix"]))
    endings = compat.encode(tokenizer, list(SCORES))
    logits = compat.forward(model, endings, cache=prefix.cache.repeat(len(SCORES))).logits
    for row, expected in enumerate(SCORES.values()):
        count = len(expected)
        scores = torch.cat([prefix.last_logits, logits[row, : count - 1]]).log_softmax(-1)
        assert scores[range(count), endings["input_ids"][row, :count]].tolist() == pytest.approx(expected, abs=5e-4)


def test_the_example_prints_the_same_scores_with_and_without_the_cache(capsys):
    runpy.run_path(str(ROOT / "examples" / "prefix_cache.py"), run_name="__main__")
    rows = [line.split("...") for line in capsys.readouterr().out.splitlines() if "..." in line]
    assert [ending for _, ending in rows] == list(SCORES)
    for numbers, ending in rows:
        assert [float(number) for number in numbers.split()] == pytest.approx([sum(SCORES[ending])] * 2, abs=5e-4)


@torch.no_grad()
def test_t5_small():
    model, tokenizer = compat.load_model("google-t5/t5-small"), compat.load_tokenizer("google-t5/t5-small")
    case = REFERENCE["t5-small"]
    labels = compat.encode(tokenizer, case["target"])["input_ids"]
    loss = compat.forward(model, compat.encode(tokenizer, case["source"]), labels=labels).loss
    assert float(loss) == pytest.approx(case["loss"], abs=5e-5)


@pytest.mark.parametrize("family", [*tiny.CAUSAL, "bert"])
def test_tiny_models(family):
    model, ids = tiny_model(family), tiny.ids(1, 9)
    output = step(model, ids) if family == "bert" else step(model, ids[:, 5:], step(model, ids[:, :5]).cache)
    assert_close(output.last_logits[0], torch.tensor(REFERENCE["tiny"][family]), 5e-5)


@pytest.mark.parametrize("name", REFERENCE["tokenizers"])
def test_token_ids(name):
    tokenizer, case = compat.load_tokenizer(name), REFERENCE["tokenizers"][name]
    assert {text: compat.encode(tokenizer, text)["input_ids"][0].tolist() for text in case["ids"]} == case["ids"]
    assert compat.encode(tokenizer, "One", text_pair="Two more")["input_ids"].tolist() == [case["pair"]]


@pytest.mark.parametrize("family", [*FAMILIES, "bert", "roberta"])
@torch.no_grad()
def test_every_family_across_the_matrix(family, tiny_model, same_everywhere):
    model, ids = tiny_model(family), tiny.ids(1, 9)
    output = step(model, ids) if "bert" in family else step(model, ids[:, 5:], step(model, ids[:, :5]).cache)
    assert_close(output.last_logits, oracle.logits(model, ids)[:, -1])
    same_everywhere(output.last_logits)


def test_the_tiny_tokenizer_across_the_matrix(tiny_tokenizer, same_everywhere):
    ids = same_everywhere(compat.encode(tiny_tokenizer, ["the ferry left, at 5.", "on\nA"]))["input_ids"]
    assert compat.decode(tiny_tokenizer, ids[0]) == "the ferry left, at 5."
    assert ids[1, :4].tolist() == [59, 5, 0, tiny.PAD]
    assert len(tiny_tokenizer) == tiny.VOCABULARY
    if tiny.released("4.34"):
        chat = compat.encode_chat(tiny_tokenizer, [{"role": "user", "content": "hi"}], add_generation_prompt=True)
        assert (
            compat.decode(tiny_tokenizer, same_everywhere(chat)["input_ids"][0]).replace(" ", "")
            == "<s>user:hi</s>assistant:"
        )
