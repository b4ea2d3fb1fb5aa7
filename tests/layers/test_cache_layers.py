"""One layer of each kind of native cache, read and replaced."""

import copy

import oracle
import pytest
import tiny
import torch
import transformers
from driving import step
from oracle import assert_close

import compat
from compat import InputError, KVCache, UnsupportedError

pytestmark = pytest.mark.skipif(tiny.released(before="4.41"), reason="Llama copies a cache object, or cannot prune")
IDS = tiny.prompts(2, 9)


class Rounding:
    """A backend for upstream's quantized caches that needs no other package."""

    def _quantize(self, tensor, axis):
        return (tensor * 2**20).round()

    def _dequantize(self, tensor):
        return tensor / 2**20


def quantized(model):
    classes = transformers.cache_utils
    if hasattr(classes, "QuantizedLayer"):
        layer = type("RoundedLayer", (Rounding, classes.QuantizedLayer), {})
        return classes.Cache(layers=[layer(residual_length=4) for _ in range(3)])
    if hasattr(classes, "QuantizedCacheProcessor"):
        processor = type("RoundedProcessor", (Rounding, classes.QuantizedCacheProcessor), {})
        return classes.DynamicCache(cache_processor=processor, residual_length=4)
    return type("RoundedCache", (Rounding, classes.QuantizedCache), {})(classes.QuantizedCacheConfig(residual_length=4))


def static(model):
    sizes = {"max_batch_size": 2, "device": "cpu", "dtype": torch.float32} if tiny.released(before="4.56") else {}
    return transformers.StaticCache(config=model.config, max_cache_len=12, **sizes)


def dynamic(model):
    return transformers.DynamicCache()


KINDS = [dynamic, *([static, quantized] if tiny.released("4.43") else [])]


def run(model, start, stop, cache, **inputs):
    keyword = {compat.features.cache_keyword: cache, "use_cache": True}
    if tiny.released(before="5.4") and "position_ids" not in inputs:
        inputs["cache_position"] = torch.arange(start, stop)
    return model(IDS[:, start:stop], **keyword, **inputs).logits


def filled(kind, model):
    cache = kind(model)
    run(model, 0, 5, cache)
    run(model, 5, 6, cache)
    return cache


def values_by_hand(model, layer):
    seen = []
    with model.model.layers[layer].self_attn.v_proj.register_forward_hook(lambda _, args, output: seen.append(output)):
        model(IDS[:, :6])
    return seen[0].view(2, 6, 2, -1).transpose(1, 2)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_reading_and_replacing(kind):
    model, other = tiny.build("llama"), tiny.build("llama")
    cache = filled(kind, model)
    keys, values = compat.cache_layer(cache, 2)
    assert_close(values, values_by_hand(model, 2))
    compat.set_cache_layer(cache, 2, keys, values * 3)
    scale = torch.tensor([3.0] * 6 + [1.0])[:, None]
    other.model.layers[2].self_attn.v_proj.register_forward_hook(lambda _, args, output: output * scale)
    assert_close(run(model, 6, 7, cache), other(IDS[:, :7]).logits[:, 6:])


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not static])
@torch.no_grad()
def test_a_pruned_cache_is_imported_and_continued_at_the_original_positions(kind):
    model = tiny.build("llama")
    inputs = {"attention_mask": tiny.mask("101010111", "101010111"), "position_ids": torch.arange(6, 9).expand(2, -1)}
    expected, cache = run(model, 6, 9, filled(dynamic, model), **inputs), filled(kind, model)
    for layer in range(3):
        compat.set_cache_layer(cache, layer, *(part[:, :, ::2] for part in compat.cache_layer(cache, layer)))
    imported = KVCache.from_native(copy.deepcopy(cache), model)
    assert (imported.length, imported.batch_size) == (6, 2)
    first = step(model, IDS[:, 6:8], imported)
    assert_close(torch.cat([first.logits, step(model, IDS[:, 8:], first.cache).logits], 1), expected)
    with pytest.raises(InputError, match="padding"):
        KVCache.from_native(cache, model, attention_mask=tiny.mask("111111", "011111"))


@pytest.mark.skipif(tiny.released(before="4.43"), reason="static caches cannot be made this way yet")
@torch.no_grad()
def test_a_static_cache_cannot_be_pruned():
    model = tiny.build("llama")
    cache = filled(static, model)
    keys, values = compat.cache_layer(cache, 0)
    with pytest.raises(UnsupportedError, match="6 columns"):
        compat.set_cache_layer(cache, 0, keys[:, :, :3], values[:, :, :3])
    assert_close(run(model, 6, 7, cache), oracle.logits(model, IDS)[:, 6:7])


@pytest.mark.skipif(tiny.released(before="4.56"), reason="dynamic caches have no sliding layers")
@torch.no_grad()
def test_only_the_full_layers_of_a_model_with_a_window_can_be_pruned():
    model = tiny.build("gemma3_text")
    cache = oracle.native_cache(model, IDS[:, :6])
    keys, values = compat.cache_layer(cache, 0)
    with pytest.raises(UnsupportedError, match="slides"):
        compat.set_cache_layer(cache, 0, keys[:, :, 1:], values[:, :, 1:])
    compat.set_cache_layer(cache, 1, *(part[:, :, ::2] for part in compat.cache_layer(cache, 1)))
    imported = KVCache.from_native(cache, model)
    assert_close(step(model, IDS[:, 6:7], imported).logits, run(model, 6, 7, cache))


@pytest.mark.parametrize("family", ["gpt2", "bart"])
@torch.no_grad()
def test_whatever_a_model_returns_can_be_changed_through_a_list_or_in_place(family):
    model = tiny.build_for_upstream(family)
    native = oracle.native_cache(model, IDS[:, :6])
    keys, values = compat.cache_layer(native, 1)
    assert keys.shape == values.shape == (2, 4, 6, 6)
    if isinstance(native, tuple):
        with pytest.raises(InputError, match="list"):
            compat.set_cache_layer(native, 1, keys, values)
        native = list(native)
    compat.set_cache_layer(native, 1, keys, -values)
    assert torch.equal(compat.cache_layer(native, 1)[1], -values)


@torch.no_grad()
def test_wrong_arguments():
    cache = filled(dynamic, tiny.build("llama"))
    keys, values = compat.cache_layer(cache, 0)
    for wrong in ((keys[:1], values[:1]), (keys, values[:, :, :2]), (keys[:, :, :0], values[:, :, :0]), (None, values)):
        with pytest.raises(InputError, match="must have the shape"):
            compat.set_cache_layer(cache, 0, *wrong)
    with pytest.raises(InputError, match="no layer 3"):
        compat.cache_layer(cache, 3)
    with pytest.raises(InputError, match="NoneType"):
        compat.cache_layer(None, 0)
