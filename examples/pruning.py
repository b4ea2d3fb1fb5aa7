"""Halves a prompt's cache as each layer fills it, by keeping the keys of the smallest norm, and goes on from it."""

import torch

import compat

model = compat.load_model("distilbert/distilgpt2")
tokenizer = compat.load_tokenizer("distilbert/distilgpt2")


def prune(call):
    if call.start == 0:  # the prompt, and not a later step
        keys, values = compat.cache_layer(call.cache, call.layer)
        kept = keys.norm(dim=3).topk(keys.shape[2] // 2, largest=False).indices.sort().values
        columns = kept[..., None].expand(-1, -1, -1, keys.shape[3])
        compat.set_cache_layer(call.cache, call.layer, keys.gather(2, columns), values.gather(2, columns))


prompt = compat.encode(tokenizer, "The ferry left the harbour at dawn, and the passengers watched the town grow small.")
ending = compat.encode(tokenizer, " Then the ferry turned north.")
with torch.no_grad():
    whole = compat.forward(model, prompt).cache
    with compat.hook(model, "attention", after=prune):
        pruned = compat.forward(model, prompt).cache
    for cache in (whole, pruned):
        loss = compat.forward(model, ending, labels=ending["input_ids"], cache=cache).loss
        print(f"{cache.layers[0].keys.shape[2]} of {cache.length} keys: loss {loss:.2f}")
