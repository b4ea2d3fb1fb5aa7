"""PEFT wrappers are unwrapped to probe, and called through."""

import oracle
import pytest
import tiny
import torch
from oracle import assert_close

import compat

if tiny.released(before="4.57"):
    pytest.skip("current PEFT needs a recent transformers", allow_module_level=True)

import peft

IDS = tiny.ids(2, 9)


def lora(**settings):
    return peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules=["k_proj", "v_proj"], init_lora_weights=False, **settings
    )


def test_lora_keeps_the_cache():
    config = lora()
    model = peft.get_peft_model(tiny.build("llama"), config).eval()
    expected, counter = model(input_ids=IDS).logits, oracle.TokenCounter(model)
    output = compat.forward(model, IDS[:, 5:], cache=compat.forward(model, IDS[:, :5]).cache, output_attentions=True)
    assert_close(output.logits, expected[:, 5:])
    assert (counter.columns, len(output.attentions)) == (9, 3)


@pytest.mark.parametrize("kind", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
def test_prompt_learning_brings_its_prefix_once(kind):
    model = peft.get_peft_model(tiny.build("gpt2"), kind(task_type="CAUSAL_LM", num_virtual_tokens=3)).eval()
    mask = tiny.mask("111111111", "001111111")
    cache = compat.forward(model, IDS[:, :5], attention_mask=mask[:, :5]).cache
    logits = compat.forward(model, IDS[:, 5:], cache=cache).logits
    for actual, row in zip(logits, (IDS[:1], IDS[1:, 2:])):
        assert_close(actual, model(input_ids=row, attention_mask=torch.ones_like(row)).logits[0, -4:])


@pytest.mark.parametrize(
    "config",
    [
        lora(),
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    ],
)
def test_generating_through_an_adapter(config):
    torch.manual_seed(0)
    expected, plain = [], [oracle.greedy(tiny.build("llama"), row, 6) for row in IDS]
    model = peft.get_peft_model(tiny.build("llama"), config).eval()
    for row in IDS:
        expected.append(oracle.greedy(model, row, 6))
    cache = compat.forward(model, IDS[:, :5]).cache
    chunks = compat.stream(model, IDS, cache=cache, max_new_tokens=6, eos_token_id=None)
    assert torch.cat(list(chunks), 1).tolist() == expected != plain


@torch.no_grad()
def test_a_cache_of_another_adapter_is_computed_again():
    model = peft.get_peft_model(tiny.build("llama"), lora()).eval()
    model.add_adapter("other", lora())
    cache = compat.forward(model, IDS[:, :5]).cache
    with model.disable_adapter():
        assert_close(compat.forward(model, IDS[:, 5:], cache=cache).logits, model(input_ids=IDS).logits[:, 5:])
    model.set_adapter("other")
    assert_close(compat.forward(model, IDS[:, 5:], cache=cache).logits, model(input_ids=IDS).logits[:, 5:])


@torch.no_grad()
def test_activated_lora_stays_on_after_its_invocation():
    torch.manual_seed(0)
    model = peft.get_peft_model(
        tiny.build("llama"), lora(lora_alpha=32, alora_invocation_tokens=IDS[0, 3:5].tolist())
    ).eval()
    expected = oracle.greedy(model, IDS[0], 8)
    assert expected != oracle.greedy(tiny.build("llama"), IDS[0], 8)
    assert compat.generate(model, IDS[:1], max_new_tokens=8, eos_token_id=None).new_tokens.tolist() == [expected]
    later = compat.forward(model, IDS[:1, 6:], cache=compat.forward(model, IDS[:1, :6]).cache)
    assert_close(later.logits, model(input_ids=IDS[:1], use_cache=False).logits[:, 6:])
