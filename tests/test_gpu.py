"""Devices. These skip without a GPU."""

import oracle
import pytest
import tiny
import torch
import transformers
from driving import continued, step
from oracle import assert_close

import compat

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
IDS, MASK = tiny.prompts(2, 10), tiny.mask("1111111111", "1111001111")


def assert_right_on_the_device(model, reference, cache=None):
    cache = step(model, IDS[:, :6], cache, MASK[:, :6]).cache
    logits = step(model, IDS[:, 6:], cache).logits.cpu()
    for row, real in enumerate(MASK == 1):
        assert_close(logits[row], oracle.logits(reference, IDS[row][real][None])[0, -4:], 2e-3)
    return cache


@pytest.mark.parametrize("family", tiny.CAUSAL + tiny.present("mistral", "jamba"))
def test_inputs_and_a_cache_from_a_file_move_to_the_model(family, tmp_path):
    model, reference = tiny.build(family).cuda(), tiny.build(family)
    cache = assert_right_on_the_device(model, reference)
    cache.save(tmp_path / "cache")
    assert_close(
        step(model, IDS[:, 6:], compat.KVCache.load(tmp_path / "cache")).logits, step(model, IDS[:, 6:], cache).logits
    )
    assert continued(model, IDS).new_tokens.tolist() == [oracle.greedy(reference, row, 6) for row in IDS]
    assert compat.verify(model).ok


@pytest.mark.skipif(tiny.released(before="4.57"), reason="needs accelerate")
def test_layers_on_different_devices():
    from accelerate import dispatch_model

    places = dict.fromkeys(("model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.layers.1"), 0)
    last = 1 if torch.cuda.device_count() > 1 else "cpu"
    model = dispatch_model(
        tiny.build("llama"), {**places, **dict.fromkeys(("model.layers.2", "model.norm", "lm_head"), last)}
    )
    assert assert_right_on_the_device(model, tiny.build("llama")).select([1]).drop(3).length == 3


@pytest.mark.skipif(tiny.released(before="4.56"), reason="offloading is spelt differently")
def test_an_offloaded_cache():
    model = tiny.build("llama").cuda()
    cache = assert_right_on_the_device(model, tiny.build("llama"), transformers.DynamicCache(offloading=True))
    assert cache.to_native(model).offloading


def test_the_current_stream_carries_over_to_a_token_stream():
    model, seen, side = tiny.build("gpt2").cuda(), [], torch.cuda.Stream()
    model.register_forward_hook(lambda *_: seen.append(torch.cuda.current_stream()))
    with torch.cuda.stream(side):
        list(continued(model, IDS, call=compat.stream, max_new_tokens=1))
    assert seen == [side]
