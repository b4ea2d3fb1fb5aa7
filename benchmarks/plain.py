"""The models under test, and what one would write by hand for the installed release."""

import copy
from functools import lru_cache

import torch
import transformers

import compat

DISTILGPT2, GPT2 = "distilbert/distilgpt2", "openai-community/gpt2"
CHAT, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"
KEYWORD = compat.features.cache_keyword
HAS_TUPLES = compat.features.cache_layout == "tuples"


@lru_cache(maxsize=None)
def real(name):
    return compat.load_model(name, dtype="float32")


def tiny(layers=2):
    config = transformers.GPT2Config(n_layer=layers, n_embd=32, n_head=4, vocab_size=97, n_positions=2048)
    return transformers.GPT2LMHeadModel(config).eval()


def tiny_llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, vocab_size=97, **sizes)).eval()


def ids(rows, length):
    return torch.randint(3, 90, (rows, length))


def step(model, tokens, cache):
    return model(tokens, use_cache=True, **{KEYWORD: cache})[KEYWORD]


def step_and_undo(model, tokens, cache):
    """A function that takes one step, and leaves the cache as long as it was."""
    layers = [] if HAS_TUPLES else [(layer, layer.keys, layer.values) for layer in cache.layers]

    def run():
        model(tokens, **{KEYWORD: cache})
        for layer, keys, values in layers:
            layer.keys, layer.values = keys, values

    return run


def changed_copy(cache, change, method, argument):
    """Tuples are safe to share, so `change` makes new ones. An object is copied, and changed by its own method."""
    if HAS_TUPLES:
        return tuple(tuple(map(change, layer)) for layer in cache)
    fork = copy.deepcopy(cache)
    getattr(fork, method)(argument)
    return fork


def repeated(cache, times):
    return changed_copy(cache, lambda tensor: tensor.repeat_interleave(times, 0), "batch_repeat_interleave", times)


def cropped(cache, count):
    return changed_copy(cache, lambda tensor: tensor[:, :, :-count], "crop", -count)
