import inspect

import oracle
import tiny
import torch
import transformers
from observing import same, shows, works

IDS = tiny.ids(2, 6)
KEYS = torch.ones(1, 2, 5, 4)


def filled():
    cache = transformers.DynamicCache()
    cache.update(KEYS, KEYS, 0)
    return cache


def length_after(change):
    cache = filled()
    change(cache)
    return cache.get_seq_length()


def is_changed_by_use(family):
    model = tiny.build(family)
    cache = model(IDS[:, :5], use_cache=True)[1] if tiny.released("2.9") else model(IDS[:, :5])[1]
    keyword = "past_key_values" if tiny.released("3.1") else "past"
    first, second = (model(IDS[:, 5:], **{keyword: cache})[0] for _ in range(2))
    assert same(first, oracle.logits(model, IDS)[:, 5:])
    return not same(first, second)


@shows("bart-use-cache")
def test_bart_use_cache():
    parameters = inspect.signature(transformers.BartModel.forward).parameters
    return "generation_mode" in parameters, "use_cache" in parameters


@shows("past-keyword")
def test_past_keyword():
    model = tiny.build("gpt2")
    cache, expected = model(IDS[:, :5])[1], oracle.logits(model, IDS)[:, 5:]
    return not (
        works(model, IDS[:, 5:], past=model(IDS[:, :5])[1]) and same(model(IDS[:, 5:], past=cache)[0], expected)
    )


@shows("bart-cache-tuples")
def test_bart_cache_tuples():
    return "prev_key" not in repr(oracle.native_cache(tiny.build_for_upstream("bart"), tiny.prompts(1, 3)))


@shows("gpt2-cache-pairs")
def test_gpt2_cache_pairs():
    return not isinstance(next(iter(tiny.build("gpt2")(IDS)[1])), torch.Tensor)


@shows("bloom-cache-folded")
def test_bloom_cache_folded():
    return next(iter(tiny.build("bloom")(IDS[:, :5], use_cache=True)[1]))[0].shape == (2 * 4, 6, 5)


@shows("llama-cache-object")
def test_llama_cache_object():
    return is_changed_by_use("llama")


@shows("gpt2-cache-object")
def test_gpt2_cache_object():
    return is_changed_by_use("gpt2")


@shows("cache-max-length")
def test_cache_max_length():
    return not hasattr(filled(), "get_max_length")


@shows("cache-seen-tokens")
def test_cache_seen_tokens():
    cache = filled()
    return works(lambda: (cache.seen_tokens, cache.get_usable_length(1))), not hasattr(cache, "get_usable_length")


@shows("cache-key-lists")
def test_cache_key_lists():
    return not works(lambda: filled().key_cache[0])


@shows("cache-legacy-converters")
def test_cache_legacy_converters():
    cache = filled()
    return works(lambda: cache.from_legacy_cache(cache.to_legacy_cache())[0]), len(next(iter(cache))) == 3


@shows("layer-cache-keyword")
def test_layer_cache_keyword():
    model, calls = tiny.build("llama").model, []
    layer = model.layers[0]
    plain = layer.forward
    layer.forward = lambda *args, **kwargs: calls.append((args, kwargs)) or plain(*args, **kwargs)
    model(IDS, use_cache=False)
    args, kwargs = calls[0]
    if not hasattr(transformers, "DynamicCache"):
        return "past_key_value" not in kwargs
    cache = transformers.DynamicCache()
    others = {name: value for name, value in kwargs.items() if name != "cache" and "past" not in name}
    plain(*args, **others, past_key_value=cache)
    return cache.get_seq_length() == 0


@shows("cache-mask-sizes")
def test_cache_mask_sizes():
    return not works(filled().get_mask_sizes, cache_position=torch.arange(5, 7), layer_idx=0)


@shows("mamba-cache-class")
def test_mamba_cache_class():
    cache = tiny.build("mamba")(IDS, use_cache=True)[1]
    return hasattr(cache, "ssm_states"), isinstance(cache, transformers.DynamicCache)


@shows("crop-zero")
def test_crop_zero():
    length = length_after(lambda cache: cache.crop(0))
    return length == 0, length == 5


@shows("crop-keyword")
def test_crop_keyword():
    return not works(filled().crop, max_length=-2) and works(filled().crop, tokens_to_remove=-2)


@shows("cache-reset")
def test_cache_reset():
    length = length_after(lambda cache: cache.reset())
    return length == 5, length == 0


@shows("crop-positive")
def test_crop_positive():
    return not (works(filled().crop, 2) and length_after(lambda cache: cache.crop(2)) == 2)


@shows("cache-keyword")
def test_cache_keyword():
    model = tiny.build("gpt2")
    named = {*inspect.signature(model.forward).parameters} & {*model(IDS, return_dict=True).keys()}
    return "past_key_values" in named, "cache" in named
