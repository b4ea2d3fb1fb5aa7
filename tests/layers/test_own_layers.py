"""Code that works inside a model: its layers, their outputs, and upstream's cache objects."""

import copy
import runpy

import oracle
import pytest
import samples
import tiny
import torch
import transformers
from driving import ROOT
from oracle import assert_close

import compat
from compat import InputError, UnsupportedError

needs_objects = pytest.mark.skipif(tiny.released(before="4.36"), reason="caches are not objects yet")
IDS = tiny.ids(2, 9)


def with_own_attention(model):
    return runpy.run_path(str(ROOT / "examples" / "own_attention.py"))["with_own_attention"](copy.deepcopy(model))


def static_cache(model):
    sized = {"max_batch_size": 2, "max_cache_len": 12, "device": "cpu", "dtype": torch.float32}
    return transformers.StaticCache(config=model.config, **({"max_cache_len": 12} if tiny.released("4.56") else sized))


@needs_objects
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@torch.no_grad()
def test_a_hand_written_attention_layer(attention):
    model = tiny.build("llama", rope_theta=50.0, attn_implementation=attention)
    own, cache = with_own_attention(model), transformers.DynamicCache()
    for start, end in ((0, 5), (5, 8), (8, 9)):
        logits, cache = compat.call(own, IDS[:, start:end], cache=cache, use_cache=True)[:2]
        assert_close(logits, oracle.logits(model, IDS)[:, start:end])
    assert compat.cache_length(cache) == 9
    mask = tiny.mask("111111111", "000111111")
    tokens = own.generate(IDS, attention_mask=mask, max_new_tokens=4, min_new_tokens=4, eos_token_id=None)
    assert tokens[:, 9:].tolist() == [oracle.greedy(model, row, 4) for row in (IDS[0].tolist(), IDS[1, 3:].tolist())]


@pytest.mark.skipif(tiny.released(before="4.41"), reason="a static cache cannot be passed in yet")
@torch.no_grad()
def test_a_hand_written_layer_with_a_static_cache():
    model = tiny.build("llama", attn_implementation="eager")
    own, cache = with_own_attention(model), static_cache(model)
    pieces = [
        compat.call(own, IDS[:, a:b], cache=cache, cache_position=torch.arange(a, b)).logits
        for a, b in ((0, 5), (5, 9))
    ]
    assert_close(torch.cat(pieces, 1), oracle.logits(model, IDS))


@needs_objects
@pytest.mark.parametrize("keyword", ["past_key_value", "past_key_values", "cache"])
@pytest.mark.parametrize("with_position", [False, True])
@torch.no_grad()
def test_upstreams_layers_driven_by_hand(keyword, with_position):
    model = tiny.build("llama", attn_implementation="eager")
    body, cache, outputs = compat.language_model(model), transformers.DynamicCache(), []
    for position in torch.arange(9).split(1):
        hidden = body.embed_tokens(IDS[:, position])
        rotary = body.rotary_emb(hidden, position[None]) if hasattr(body, "rotary_emb") else None
        keywords = {"position_ids": position[None], "position_embeddings": rotary, keyword: cache}
        keywords.update({"cache_position": position} if with_position else {})
        for layer in compat.decoder_layers(model):
            hidden = compat.layer_output(compat.call(layer, hidden, **keywords))
        outputs.append(model.lm_head(body.norm(hidden)))
    assert_close(torch.cat(outputs, 1), oracle.logits(model, IDS))


@pytest.mark.skipif(not tiny.present("gemma2"), reason="this release has no Gemma 2")
@torch.no_grad()
def test_a_sliding_cache_counts_all_its_tokens_or_says_that_it_cannot():
    model = tiny.build("gemma2")
    cache = model.generate(IDS, max_new_tokens=2, min_new_tokens=2, return_dict_in_generate=True)[-1]
    try:
        assert compat.cache_length(cache, 0) == 10
    except UnsupportedError:
        assert tiny.released(before="4.56")
    assert compat.cache_length(cache, 1) == 10


@pytest.mark.parametrize("family", tiny.present("gpt2", "llama", "opt"))
def test_cache_length_of_each_kind(family):
    model = tiny.build(family)
    lengths = [
        compat.cache_length(cache) for cache in (oracle.native_cache(model, IDS), compat.forward(model, IDS).cache)
    ]
    assert lengths == [9, 9]
    assert compat.cache_length(None) == 0


def test_update_cache_without_a_cache_object():
    keys = torch.ones(1, 2, 3, 4)
    assert compat.update_cache(None, keys, keys, 0)[0] is keys
    with pytest.raises(InputError, match="cache object"):
        compat.update_cache(((keys, keys),), keys, keys, 0)


@pytest.mark.parametrize("family", [*tiny.EVERY_FAMILY, "bert"])
@torch.no_grad()
def test_decoder_layers_are_those_that_run(family):
    model, outputs = tiny.build(family), []
    layers = compat.decoder_layers(model)
    for layer in layers:
        layer.register_forward_hook(lambda _, args, output: outputs.append(compat.layer_output(output)))
    oracle.plain(model, IDS[:1])
    assert len(outputs) == len(layers) == compat.describe(model).num_layers
    assert {tuple(sorted(output.shape)) for output in outputs} == {(1, 9, 24)}
    assert any(module is layers for module in compat.language_model(model).modules())
    assert not hasattr(compat.language_model(model), "lm_head")


@pytest.mark.skipif(not hasattr(transformers, "LlavaConfig"), reason="this release has no LLaVA")
def test_the_language_model_of_a_multimodal_one():
    model = samples.llava()
    assert type(compat.language_model(model)) is transformers.LlamaModel
    assert [type(layer).__name__ for layer in compat.decoder_layers(model)] == ["LlamaDecoderLayer"] * 3
    assert compat.describe(model) == compat.describe(tiny.build("llama"))


def test_what_is_no_layers_output():
    with pytest.raises(InputError, match="NoneType"):
        compat.layer_output(None)
