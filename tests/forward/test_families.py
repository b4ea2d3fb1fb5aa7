"""Every family is right, and reuses its cache wherever upstream has a right way to."""

import oracle
import pytest
import tiny
import torch
import transformers
from driving import continued, step
from oracle import assert_close
from tiny import released

import compat
from compat import KVCache, UnsupportedError

IDS = tiny.prompts(3, 12)
# The uncached forward of Mamba 2 is not causal before 4.48: its chunks leak into one another.
FAMILIES = [family for family in tiny.EVERY_FAMILY if family != "mamba2" or released("4.48")]
SLIDING = tiny.present("mistral", *(["gemma2", "gemma3_text", "gpt_oss"] if released("4.44") else []))
RECURRENT = [family for family in ("mamba", "mamba2", "jamba", "lfm2", "qwen3_next") if family in FAMILIES]


def has_a_right_cache(family):
    """Before 4.44 Gemma 2 takes only a cache that is allocated beforehand, at a length that `forward` cannot know."""
    return released({"t5": "2.9", "gemma2": "4.44"}.get(family))


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_a_family(family):
    model = tiny.build(family)
    expected, counter = oracle.logits(model, IDS), oracle.TokenCounter(model)
    cache = step(model, IDS[:, :6]).cache
    several = step(model, IDS[:, 6:11], cache)
    assert_close(several.logits, expected[:, 6:11])
    assert_close(step(model, IDS[:, 11:], several.cache, donate=True).logits, expected[:, 11:])
    assert_close(step(model, IDS[:, 6:], cache).logits, expected[:, 6:])
    assert_close(step(model, IDS[[2, 2], 6:], cache.select(2).repeat(2)).logits, expected[[2, 2], 6:])
    if has_a_right_cache(family):
        assert counter.columns == 6 + 5 + 1 + 6 + 6
    for length in (1, 2, 5):
        assert_close(step(model, IDS[:, length:], cache.keep(length)).logits, expected[:, length:])
        assert_close(step(model, IDS[:, length:], step(model, IDS[:, :length]).cache).logits, expected[:, length:])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rows", [("111111111111", "111100111111", "110000101100"), ("111111111111", "000111111111")])
@torch.no_grad()
def test_a_family_with_padding(family, rows):
    model, mask, ids = tiny.build(family), tiny.mask(*rows), IDS[: len(rows)]
    first = step(model, ids[:, :6], mask=mask[:, :6])
    logits = torch.cat([first.logits, step(model, ids[:, 6:], first.cache, mask).logits], 1)
    oracle.assert_rows_as_alone(model, logits, ids, mask)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_generates_and_resumes(family):
    model, mask = tiny.build(family), tiny.mask("11111", "11100")
    first = continued(model, IDS[:2, :5], mask, max_new_tokens=3)
    second = continued(model, first.sequences, first.attention_mask, cache=first.cache, max_new_tokens=3)
    assert second.sequences[:, 5:].tolist() == [oracle.greedy(model, row, 6) for row in (IDS[0, :5], IDS[1, :3])]


@pytest.mark.parametrize("family", SLIDING)
def test_rollback_past_a_sliding_window_on_request(family):
    model = tiny.build(family)
    expected, counter = oracle.logits(model, IDS), oracle.TokenCounter(model)
    cache = step(model, IDS[:, 2:] * 0 + 5, step(model, IDS[:, :2], rollback=True).cache).cache.keep(2)
    cache = step(model, IDS[:, 2:11], cache, rollback=True).cache.drop(3)
    assert_close(step(model, IDS[:, 8:], cache).logits, expected[:, 8:])
    assert counter.columns == 2 + 10 + 9 + 4
    assert all(layer.keys.shape[2] == 8 for layer in cache.layers)


@pytest.mark.skipif(released(before="4.56"), reason="sliding layers keep every token")
def test_without_that_request_a_window_keeps_its_size_and_a_cut_is_exact_or_refused():
    model = tiny.build("mistral")
    output = step(model, IDS[:, :9])
    assert [layer.keys.shape[2] for layer in output.cache.layers] == [3] * 3
    assert_close(step(model, IDS[:, 7:], output.cache.drop(2)).logits, oracle.logits(model, IDS)[:, 7:])
    unknown = KVCache.from_native(output.native[1], model)
    assert_close(step(model, IDS[:, 9:], unknown).logits, oracle.logits(model, IDS)[:, 9:])
    with pytest.raises(UnsupportedError, match="sliding window"):
        unknown.drop(2)


@pytest.mark.parametrize("family", RECURRENT)
@torch.no_grad()
def test_a_native_recurrent_cache_is_never_updated(family):
    model = tiny.build(family)
    native, expected = step(model, IDS[:, :6]).cache.to_native(model), oracle.logits(model, IDS)[:, 6:]
    cache = KVCache.from_native(native, model, input_ids=IDS[:, :6])
    for _ in range(2):
        assert_close(step(model, IDS[:, 6:], cache).logits, expected)


@pytest.mark.skipif(released(before="5.5"), reason="hybrid caches have no layers of their own yet")
@torch.no_grad()
def test_only_what_upstream_writes_into_is_copied():
    model = tiny.build("qwen3_next")
    cache = step(model, IDS).cache
    first, second = cache.to_native(model).layers, cache.to_native(model).layers

    def address(states):
        return (states[0] if isinstance(states, dict) else states).data_ptr()

    assert address(first[1].keys) == address(second[1].keys)
    assert address(first[0].conv_states) != address(second[0].conv_states)


@pytest.mark.skipif(released(before="4.43"), reason="static caches cannot be made this way yet")
@torch.no_grad()
def test_a_static_cache_that_the_caller_filled():
    model = tiny.build("llama")
    sizes = {} if released("4.56") else {"batch_size" if released("4.45", "4.51") else "max_batch_size": 3}
    static = transformers.StaticCache(
        config=model.config, max_cache_len=8, **sizes, **{"device": "cpu"} if sizes else {}
    )
    assert_close(step(model, IDS, static).logits, oracle.logits(model, IDS))
    model(IDS[:, :6], past_key_values=static, cache_position=torch.arange(6))
    cache = KVCache.from_native(static, model)
    static.reset()
    assert_close(step(model, IDS[:, 4:], cache.drop(2)).logits, oracle.logits(model, IDS)[:, 4:])


@pytest.mark.skipif(released(before="5.21"), reason="quantized caches need another package")
@torch.no_grad()
def test_a_quantized_cache_stays_quantized():
    model = tiny.build("llama")
    own = transformers.QuantizedCache("fp8", model.config)
    cache = step(model, IDS[:, :6], transformers.QuantizedCache("fp8", model.config)).cache
    model(IDS[:, :6], cache=own)
    expected = model(IDS[:, 6:], cache=own).logits
    for _ in range(2):
        assert_close(step(model, IDS[:, 6:], cache).logits, expected)
    assert type(cache.to_native(model)) is transformers.QuantizedCache
    assert_close(step(model, IDS[:, 4:], cache.drop(2)).logits, oracle.logits(model, IDS)[:, 4:])


@pytest.mark.skipif(not hasattr(transformers, "Gemma3nForCausalLM"), reason="no family shares its layers' keys yet")
@torch.no_grad()
def test_layers_that_share_the_keys_of_earlier_ones():
    settings = {
        "vocab_size_per_layer_input": 61,
        "hidden_size_per_layer_input": 8,
        "laurel_rank": 4,
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "activation_sparsity_pattern": [0.0] * 4,
    }
    model = tiny.build("gemma2", transformers.Gemma3nForCausalLM, **settings)
    output = step(model, IDS[:, 6:], step(model, IDS[:, :6]).cache)
    assert_close(output.logits, oracle.logits(model, IDS)[:, 6:])


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="torch 1.x lacks half-precision kernels on the CPU")
@pytest.mark.parametrize("family", [*tiny.CAUSAL, *tiny.present("mistral", "mamba")])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.06), (torch.float16, 0.01)])
@torch.no_grad()
def test_half_precision(family, dtype, tolerance):
    model, mask = tiny.build(family).to(dtype), tiny.mask("111111111111", "000111111111", "111100111111")
    output = step(model, IDS[:, 6:], step(model, IDS[:, :6], mask=mask[:, :6]).cache)
    for row, real in enumerate(mask == 1):
        assert_close(output.logits[row].float(), oracle.logits(model, IDS[row][real][None])[0, -6:].float(), tolerance)
    assert continued(model, IDS, mask).new_tokens.shape == (3, 6)
    assert all(check.ok for check in compat.verify(model).checks[:-1])
