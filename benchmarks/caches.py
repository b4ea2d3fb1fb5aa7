"""`KVCache`, on GPT-2's 66 MB for 900 tokens."""

import copy
import tempfile
from pathlib import Path

import plain
import safetensors.torch
import torch
import transformers
from measuring import compare, compare_memory

import compat
from compat import KVCache


def operations():
    model = plain.real(plain.GPT2)
    for length in (90, 900):
        ids = plain.ids(1, length)
        cache, native = compat.forward(model, ids, logits_to_keep=1).cache, plain.step(model, ids, None)
        _forks(model, cache, native)
    pairs, rows = cache.to_tuples(), torch.tensor([0, 0])

    def to_native():
        return KVCache.from_tuples(pairs).to_native(model)

    if not plain.HAS_TUPLES:
        compare("Tuples to a native cache", to_native, lambda: transformers.DynamicCache(pairs))
        compare(
            "A native cache to tuples",
            lambda: KVCache.from_native(native, model).to_tuples(),
            lambda: tuple((layer.keys, layer.values) for layer in native.layers),
        )
        from onnx_diagnostic.helpers.cache_helper import make_dynamic_cache

        compare("Tuples to a native cache, against onnx-diagnostic", to_native, lambda: make_dynamic_cache(list(pairs)))

    def each(change):
        return lambda: [change(tensor) for layer in pairs for tensor in layer]

    compare("`repeat(8)`", lambda: cache.repeat(8), lambda: plain.repeated(native, 8))
    compare("`select`", lambda: cache.select(rows), each(lambda tensor: tensor.index_select(0, rows)))
    compare("`to(float16)`", lambda: cache.to(torch.float16), each(torch.Tensor.half))
    compare("`map`", lambda: cache.map(torch.neg), each(torch.neg))
    compare("`clone`", cache.clone, lambda: copy.deepcopy(native))
    _files(cache)


def _forks(model, cache, native):
    size = f"{cache.nbytes / 1e6:.0f} MB"
    compare(f"Fork and roll back, {size}", lambda: cache.drop(5), lambda: plain.cropped(native, 5))
    compare(
        f"The same, to a native cache, {size}", lambda: cache.drop(5).to_native(model), lambda: plain.cropped(native, 5)
    )


def _files(cache):
    tensors = {f"{i}.{j}": part for i, layer in enumerate(cache.to_tuples()) for j, part in enumerate(layer)}
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")

        def save():
            safetensors.torch.save_file({name: part.contiguous() for name, part in tensors.items()}, theirs)

        def load():  # safetensors maps the file, so its tensors are read only when they are used
            return [part.clone() for part in safetensors.torch.load_file(theirs).values()]

        compare("`save`", lambda: cache.save(ours), save)
        compare("`load`", lambda: KVCache.load(ours), load)


def scoring():
    model, ids, endings = plain.real(plain.GPT2), plain.ids(1, 900), plain.ids(8, 4)
    cache, native = compat.forward(model, ids, logits_to_keep=1).cache, plain.step(model, ids, None)

    def ours():
        compat.forward(model, endings, cache=cache.repeat(8))

    def theirs():
        plain.step(model, endings, plain.repeated(native, 8))

    compare("Score 8 endings of 900 tokens", ours, theirs)
    compare_memory("score 8 endings", ours, theirs)
