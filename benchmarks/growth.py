"""Peak memory, and how time and memory grow with the length and the depth."""

import plain
import torch
from measuring import compare, compare_memory

import compat


def _loops(model, ids, steps):
    """A prompt and some steps after it, through compat and without it. The head is left out, to show the cache."""
    body, token = model.base_model, ids[:, :1]

    def ours():
        cache = compat.forward(body, ids).cache
        for _ in range(steps):
            cache = compat.forward(body, token, cache=cache, donate=True).cache

    def theirs():
        cache = plain.step(body, ids, None)
        for _ in range(steps):
            cache = plain.step(body, token, cache)

    return ours, theirs


def memory():
    model = plain.real(plain.DISTILGPT2)
    compare_memory("decode with `donate=True`, distilgpt2, 16 x 4 + 60", *_loops(model, plain.ids(16, 4), 60))
    for rows, length, beams in ((16, 4, 1), (1, 900, 1), (2, 100, 4)):
        ids = plain.ids(rows, length)
        options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 30, "pad_token_id": 0, "num_beams": beams}
        compare_memory(
            f"`generate`, distilgpt2, {rows} x {length} + 30" + ", `num_beams`" * (beams > 1),
            lambda ids=ids, options=options: compat.generate(model, ids, eos_token_id=None, **options),
            lambda ids=ids, options=options: model.generate(ids, eos_token_id=None, **options),
        )


def tenfold():
    for layers, steps in ((2, 100), (2, 1000), (20, 100)):
        name, loops = (
            f"decode {steps} tokens, tiny GPT-2 of {layers} layers",
            _loops(plain.tiny(layers), plain.ids(2, 4), steps),
        )
        compare(name.capitalize().replace("gpt", "GPT"), *loops)
        compare_memory(name, *loops)
