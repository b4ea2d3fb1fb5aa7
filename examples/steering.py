"""Steers a model by adding a direction to one layer's output: the difference between two prompts there."""

import torch

import compat

model = compat.load_model("distilbert/distilgpt2")
tokenizer = compat.load_tokenizer("distilbert/distilgpt2")
LAYER = 2


def last_state(text):
    states = []
    with torch.no_grad(), compat.hook(model, "layer", layers=[LAYER], after=lambda call: states.append(call.output)):
        compat.forward(model, compat.encode(tokenizer, text))
    return states[0][0, -1]


def continuation():
    output = compat.generate(model, compat.encode(tokenizer, "We spent the day at the"), max_new_tokens=4)
    return compat.decode(tokenizer, output.new_tokens[0]).strip()


direction = last_state("Let us talk about the wedding") - last_state("Let us talk about the thing")
print("plain:", continuation())
with compat.hook(model, "layer", layers=[LAYER], after=lambda call: call.output + direction):
    print("steered:", continuation())
