"""Writes reference.json with plain upstream code. Every cell is compared with that file, and so with every other.

Run it from the repository's root on a recent release: PYTHONPATH=tests python tests/data/record.py
"""

import json
from pathlib import Path

import oracle
import tiny
import torch
import transformers

from compat.testing import tiny_model

PREFIX = "The ferry left the harbour"
ENDINGS = [" at dawn.", " without us again.", " and sailed north into the storm.", " banana."]
PLAIN_TEXTS = ["The ferry left , didn't it ?", "Café at 5°C.", "One"]
SPACED_TEXTS = ["line\n", "\n\n", "  both ends  ", "a <|endoftext|> b", "x </s> y <mask> z", "tab\tand 😀"]
TOKENIZERS = {
    "distilbert/distilgpt2": PLAIN_TEXTS + SPACED_TEXTS,
    "facebook/bart-large-cnn": PLAIN_TEXTS + SPACED_TEXTS,
    "google-t5/t5-small": PLAIN_TEXTS,
    "google-bert/bert-base-uncased": PLAIN_TEXTS + SPACED_TEXTS,
}


def rounded(tensor):
    return [round(value, 6) for value in tensor.tolist()]


def distilgpt2():
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    prefix, scores = tokenizer(PREFIX).input_ids, {}
    for ending in ENDINGS:
        ids = tokenizer(ending).input_ids
        logits = model(torch.tensor([prefix + ids])).logits[0, len(prefix) - 1 : -1]
        scores[ending] = rounded(logits.log_softmax(-1)[range(len(ids)), ids])
    return {"prefix": PREFIX, "log_probabilities": scores}


def t5_small():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    tokenizer = transformers.AutoTokenizer.from_pretrained("google-t5/t5-small")
    source, target = "translate English to German: The ferry left.", "Die Fähre fuhr ab."
    loss = model(**tokenizer(source, return_tensors="pt"), labels=torch.tensor([tokenizer(target).input_ids])).loss
    return {"source": source, "target": target, "loss": round(float(loss), 6)}


def tokens(name, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return {"ids": {text: tokenizer(text).input_ids for text in texts}, "pair": tokenizer("One", "Two more").input_ids}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    reference = {
        "distilgpt2": distilgpt2(),
        "t5-small": t5_small(),
        "tokenizers": {name: tokens(name, texts) for name, texts in TOKENIZERS.items()},
        "tiny": {
            family: rounded(oracle.logits(tiny_model(family), tiny.ids(1, 9))[0, -1])
            for family in [*tiny.CAUSAL, "bert"]
        },
    }
    lines = (f" {json.dumps(name)}: {json.dumps(part)}" for name, part in reference.items())
    Path(__file__).with_name("reference.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
