"""A hook sees the same fields on every release, and what it returns is what plain torch hooks would put there."""

import copy
import gc
import weakref

import oracle
import pytest
import tiny
import torch
from driving import continued, step
from oracle import assert_close

import compat
from compat import InputError, UnsupportedError

CAN_HOOK = compat.versions.torch.release >= (2, 1) and tiny.released("4.36")
needs_hooks = pytest.mark.skipif(not CAN_HOOK, reason="hooks are for transformers 4.36 and torch 2.1")
IDS = tiny.prompts(2, 9)
FAMILIES = tiny.present("gpt2", "llama", "gpt_neox", "mixtral", "gemma3_text")
FAMILIES += ["gemma2"] if tiny.released("4.44") else []  # before, compat computes its tokens again at each step
PARTS = ["layer", "attention", "mlp"]


def modules_by_hand(model, part):
    base = getattr(model, "model", model.base_model)
    layers = base.h if hasattr(base, "h") else base.layers
    names = {"attention": ("self_attn", "attn", "attention"), "mlp": ("mlp", "block_sparse_moe")}.get(part)
    return [
        next(getattr(layer, name) for name in names if hasattr(layer, name)) if names else layer for layer in layers
    ]


def hook_count(model):
    return sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())


@pytest.mark.parametrize("family", tiny.present("gpt2", "llama", "gpt_neox", "opt"))
def test_attention_layers(family):
    model = tiny.build(family)
    expected = [layer.self_attn for layer in model.model.decoder.layers] if family == "opt" else None
    assert compat.attention_layers(model) == (expected or modules_by_hand(model, "attention"))


def test_the_attention_of_an_encoder_decoder_is_the_decoders_own():
    model = tiny.build("t5")
    assert compat.attention_layers(model) == [block.layer[0].SelfAttention for block in model.decoder.block]


@needs_hooks
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("part", PARTS)
@torch.no_grad()
def test_what_hooks_return_replaces_the_input_and_the_output_in_order(family, part):
    model, by_hand = tiny.build(family), oracle.without_known_faults(tiny.build(family))
    module = modules_by_hand(by_hand, part)[1]

    def scale_input(module, args, keywords):
        if args:
            return (args[0] * 0.5, *args[1:]), keywords
        return args, {**keywords, "hidden_states": keywords["hidden_states"] * 0.5}

    def change_output(module, args, result):
        return (result + 1) * 2 if torch.is_tensor(result) else ((result[0] + 1) * 2, *result[1:])

    module.register_forward_pre_hook(scale_input, with_kwargs=True)
    module.register_forward_hook(change_output)
    expected, untouched, count = oracle.plain(by_hand, IDS)[0], step(model, IDS).logits, hook_count(model)
    first = compat.hook(model, part, layers=[1], before=lambda c: c.hidden_states * 0.5, after=lambda c: c.output + 1)
    with first, compat.hook(model, part, layers=[-2], after=lambda call: call.output * 2):
        assert_close(step(model, IDS[:, 5:], step(model, IDS[:, :5]).cache).logits, expected[:, 5:])
    assert torch.equal(step(model, IDS).logits, untouched)
    assert hook_count(model) == count


@needs_hooks
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("runner", ["plain", "compat"])
def test_the_fields_during_generation(family, part, runner):
    model, seen = tiny.build(family), []

    def note(call):
        rotary = call.position_embeddings
        assert (rotary is None) == (family == "gpt2")
        if rotary is not None:
            for own, expected in zip(rotary, compat.rotary(model, call.position_ids, call.layer)):
                assert_close(own, expected)
        assert call.output is None or call.output.shape == call.hidden_states.shape
        seen.append((call.layer, call.start, call.position_ids.tolist(), call.output is None))

    with compat.hook(model, part, before=note, after=note):
        generate = (
            model.generate if runner == "plain" else lambda ids, **options: compat.generate(model, ids, **options)
        )
        generate(IDS[:, :6], attention_mask=torch.ones(2, 6).long(), max_new_tokens=3, min_new_tokens=3)
    steps = [(0, [0, 1, 2, 3, 4, 5]), (6, [6]), (7, [7])]
    assert seen == [
        (layer, start, [positions] * 2, is_before)
        for start, positions in steps
        for layer in range(3)
        for is_before in (True, False)
    ]


def keep_every_second(call):
    if call.start == 0:
        keys, values = compat.cache_layer(call.cache, call.layer)
        compat.set_cache_layer(call.cache, call.layer, keys[:, :, ::2], values[:, :, ::2])


@needs_hooks
@pytest.mark.parametrize("family", ["gpt2", *(["llama"] if tiny.released("4.38") else [])])
@pytest.mark.parametrize("part", ["layer", "attention"])
@torch.no_grad()
def test_pruning_by_a_hook(family, part):
    """Leaving keys out of the cache equals hiding them with a mask."""
    model, starts = tiny.build(family), []
    own = {compat.features.cache_keyword: oracle.native_cache(model, IDS[:, :6])}
    mask, positions = tiny.mask("101010111", "101010111"), torch.arange(6, 9).expand(2, -1)
    expected = model(IDS[:, 6:], attention_mask=mask, position_ids=positions, **own).logits
    compat.hook(model, part, after=keep_every_second)
    compat.hook(model, part, layers=[2], after=lambda call: starts.append(call.start))
    cache = step(model, IDS[:, :6]).cache
    assert_close(step(model, IDS[:, 6:], cache).logits, expected)
    assert starts == [0, 6]
    assert continued(model, IDS, cache=cache).new_tokens[:, 0].tolist() == expected[:, -1].argmax(1).tolist()


@needs_hooks
@torch.no_grad()
def test_a_layer_that_is_called_apart_from_its_model():
    model, starts = tiny.build("llama"), []
    hidden, calls = compat.layer_calls(model, IDS)
    with compat.hook(model, "mlp", after=lambda call: starts.append((call.layer, call.start, call.cache))):
        calls[1](hidden)
    assert starts == [(1, 0, None)]


@needs_hooks
def test_gradients_pass_through_a_hook_under_checkpointing():
    def gradient(is_checkpointed):
        model, shift = tiny.build("llama").train(), torch.ones(24, requires_grad=True)
        if is_checkpointed:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        compat.hook(model, "attention", after=lambda call: call.output + shift * call.position_ids[..., None])
        model(IDS, labels=IDS, use_cache=False).loss.backward()
        return shift.grad

    assert_close(gradient(True), gradient(False))


@needs_hooks
def test_nothing_is_kept_after_a_call_that_raised():
    model, ids = tiny.build("llama"), IDS.clone()
    with compat.hook(model, "mlp", after=lambda call: 1 / 0):
        with pytest.raises(ZeroDivisionError):
            model(ids)
        kept = weakref.ref(ids)
        del ids
        gc.collect()
        assert kept() is None
        assert hook_count(copy.deepcopy(model)) == hook_count(model)


@needs_hooks
@pytest.mark.skipif(not tiny.present("jamba"), reason="this release has no hybrid model")
def test_a_hybrid_model_has_attention_in_some_layers():
    model, seen = tiny.build("jamba"), []
    assert [module is not None for module in compat.attention_layers(model)] == [False, True, False]
    with compat.hook(model, "attention", after=lambda call: seen.append((call.layer, call.start))):
        continued(model, IDS[:1], max_new_tokens=2)
    assert seen == [(1, 0), (1, 9)]
    with pytest.raises(UnsupportedError, match="Layer 0"):
        compat.hook(model, "attention", layers=[0], after=print)


@needs_hooks
@pytest.mark.parametrize(
    ("part", "options", "words"),
    [
        ("attn", {"after": print}, "attention"),
        ("layer", {}, "needs a function"),
        ("layer", {"after": 3}, "needs a function"),
        ("layer", {"after": print, "layers": [3]}, "3 layers"),
        ("layer", {"after": print, "layers": 1}, "a list"),
        ("layer", {"after": lambda call: call.output[0]}, r"shape \[2, 9, 24\]"),
        ("layer", {"before": lambda call: (call.hidden_states,)}, "not tuple"),
    ],
)
def test_wrong_arguments(part, options, words):
    model = tiny.build("llama")
    with pytest.raises(InputError, match=words), compat.hook(model, part, **options):
        model(IDS)


@pytest.mark.skipif(compat.versions.torch.release >= (2, 1), reason="this torch has such hooks")
def test_an_old_torch_is_refused():
    with pytest.raises(UnsupportedError, match=r"torch 2\.1"):
        compat.hook(tiny.build("gpt2"), "layer", after=print)
