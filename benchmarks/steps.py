"""`forward`, `generate` and `stream`."""

import plain
import torch
from measuring import compare

import compat


def compare_step(name, model, rows, length):
    ids, token = plain.ids(rows, length), plain.ids(rows, 1)
    cache = compat.forward(model, ids, logits_to_keep=1).cache
    theirs = plain.step_and_undo(model, token, plain.step(model, ids, None))
    label = f"`forward` step, {name}, {rows} x {length}"
    compare(label, lambda: compat.forward(model, token, cache=cache), theirs, budget=4)


def forward():
    for name, model in (("tiny GPT-2", plain.tiny()), ("distilgpt2", plain.real(plain.DISTILGPT2))):
        for rows, length in ((1, 16), (1, 900), (16, 128)):
            compare_step(name, model, rows, length)
    compare_step("tiny Llama", plain.tiny_llama(), 4, 50)
    compare_step("SmolLM2-135M", plain.real(plain.CHAT), 1, 300)
    model, ids = plain.real(plain.DISTILGPT2), plain.ids(1, 200)
    compare("`forward` of a prompt, distilgpt2, 1 x 200", lambda: compat.forward(model, ids), lambda: model(ids))


def compare_generation(name, model, rows, length, streams=True, padding=0, **options):
    ids = plain.ids(rows, length)
    mask = torch.ones_like(ids)
    mask[::2, :padding] = 0
    label = ", ".join([name, f"{rows} x {length}", *["padded"] * bool(padding), *(f"`{key}`" for key in options)])
    options.update(attention_mask=mask, max_new_tokens=20, eos_token_id=None, pad_token_id=0)

    def theirs():
        model.generate(ids, **options)

    compare(f"`generate`, {label}", lambda: compat.generate(model, ids, **options), theirs)
    if streams:
        compare(f"`stream`, {label}", lambda: list(compat.stream(model, ids, **options)), theirs)


def generate():
    for name, model in (("tiny GPT-2", plain.tiny()), ("distilgpt2", plain.real(plain.DISTILGPT2))):
        for rows, length in ((1, 16), (16, 64)):
            compare_generation(name, model, rows, length)
        compare_generation(name, model, 1, 64, streams=False, num_beams=4)
    compare_generation("tiny Llama", plain.tiny_llama(), 4, 50, streams=False, padding=7, repetition_penalty=1.2)
    compare_generation("SmolLM2-135M", plain.real(plain.CHAT), 2, 30, streams=False, padding=7, do_sample=True)
    compare_generation("t5-small", plain.real(plain.T5), 1, 30, streams=False)
