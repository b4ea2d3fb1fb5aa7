"""A model that differs from what its class builds is not trusted as that class. Hooks keep the fast route."""

import copy
import types

import oracle
import pytest
import tiny
import torch
from driving import continued, step
from oracle import assert_close

import compat
from compat import UnsupportedError

IDS = tiny.ids(2, 9)
FAMILIES = tiny.present("gpt2", "llama")


def stack_of(model):
    return model.base_model.h if model.config.model_type == "gpt2" else model.base_model.layers


def assert_right(model):
    expected = oracle.logits(model, IDS)
    first = step(model, IDS[:, :6])
    assert_close(first.logits, expected[:, :6])
    assert_close(step(model, IDS[:, 6:], first.cache).logits, expected[:, 6:])
    assert continued(model, IDS[:1]).new_tokens.tolist() == [oracle.greedy(model, IDS[0], 6)]


def columns_after_a_cache(model):
    cache, counter = step(model, IDS[:, :6]).cache, oracle.TokenCounter(model)
    step(model, IDS[:, 6:], cache)
    return counter.columns


def wrap_forward(layer, change):
    def forward(self, *args, **keywords):
        output = type(self).forward(self, *args, **keywords)
        return change(output) if isinstance(output, torch.Tensor) else (change(output[0]), *output[1:])

    layer.forward = types.MethodType(forward, layer)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("order", [(0, 1, 1), (0, 2), (2, 1, 0)])
@torch.no_grad()
def test_layers_that_were_repeated_removed_or_moved(family, order):
    model = tiny.build(family)
    step(model, IDS)
    stack = stack_of(model)
    layers = [stack[number] for number in order]
    del stack[:]
    stack.extend(layers)
    assert_right(model)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_patch_that_no_cache_can_follow(family):
    model = tiny.build(family)
    step(model, IDS)
    wrap_forward(stack_of(model)[1], lambda states: states.cumsum(1))
    assert_right(model)
    assert not compat.verify(model).ok
    assert_right(model)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_harmless_patch_gets_the_cache_back_once_it_is_verified(family):
    model = tiny.build(family)
    wrap_forward(stack_of(model)[1], lambda states: states * 2)
    assert columns_after_a_cache(model) == 9
    assert compat.verify(model).ok
    assert columns_after_a_cache(model) == 3
    assert_right(model)


@torch.no_grad()
def test_a_layer_of_another_class():
    model = tiny.build("gpt2")

    class Summing(type(stack_of(model)[1])):
        def forward(self, states, *args, **keywords):
            return super().forward(states.cumsum(1), *args, **keywords)

    step(model, IDS)
    layer = copy.copy(stack_of(model)[1])
    layer.__class__ = Summing
    stack_of(model)[1] = layer
    assert_right(model)


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_ordinary_hooks_keep_the_cache(family):
    model = tiny.build(family)
    stack_of(model)[1].mlp.register_forward_hook(lambda module, args, output: output + 0.5)
    assert columns_after_a_cache(model) == 3
    assert_right(model)


@pytest.mark.skipif(tiny.released(before="4.30"), reason="accelerate is not installed beside these")
@torch.no_grad()
def test_the_hooks_of_accelerate_keep_the_cache():
    from accelerate.hooks import AlignDevicesHook, add_hook_to_module

    model = tiny.build("gpt2")
    for module in (model, *stack_of(model)):
        add_hook_to_module(module, AlignDevicesHook(execution_device="cpu"))
    assert columns_after_a_cache(model) == 3
    assert_right(model)


def pruning_llama():
    """Each layer keeps every second token of a prompt of six."""

    def prune(attention, args, keywords, output):
        cache = next((item for item in keywords.values() if hasattr(item, "layers")), None)
        if cache is not None and keywords["hidden_states"].shape[1] == 6:
            layer = cache.layers[attention.layer_idx]
            layer.keys, layer.values = layer.keys[:, :, ::2], layer.values[:, :, ::2]

    model = tiny.build("llama")
    for layer in model.model.layers:
        layer.self_attn.register_forward_hook(prune, with_kwargs=True)
    return model


@pytest.mark.skipif(tiny.released(before="4.54"), reason="caches have no layers yet")
@torch.no_grad()
def test_a_cache_that_a_hook_pruned_stays_pruned():
    model, positions = pruning_llama(), torch.arange(6, 9).expand(2, -1)
    own = {compat.features.cache_keyword: model(IDS[:, :6], use_cache=True)[1]}
    expected = model(IDS[:, 6:], position_ids=positions, **own).logits
    assert not torch.allclose(expected, oracle.logits(model, IDS)[:, 6:], atol=1e-2)
    cache = step(model, IDS[:, :6]).cache
    assert (cache.length, cache.layers[0].keys.shape[2]) == (6, 3)
    assert_close(step(model, IDS[:, 6:], cache).logits, expected)
    assert continued(model, IDS, cache=cache).new_tokens[:, 0].tolist() == expected[:, -1].argmax(1).tolist()
    padded = step(model, IDS[:, :6], mask=tiny.mask("111111", "011111")).cache
    with pytest.raises(UnsupportedError, match="a hook has pruned"):
        step(model, IDS[:, 6:], padded)


@pytest.mark.skipif(tiny.released(before="4.0"), reason="outputs have no names")
@torch.no_grad()
def test_a_model_that_bans_tokens_with_the_lowest_float_keeps_its_cache():
    class Banning(type(tiny.build("gpt2"))):  # as Chameleon does with its image tokens
        def forward(self, *args, **keywords):
            output = super().forward(*args, **keywords)
            output.logits[..., :3] = torch.finfo(torch.float32).min
            return output

    model = tiny.build("gpt2", Banning)
    assert columns_after_a_cache(model) == 3
    logits = step(model, IDS[:, 6:], step(model, IDS[:, :6]).cache).logits
    assert_close(logits[..., 3:], oracle.logits(model, IDS)[:, 6:, 3:])
