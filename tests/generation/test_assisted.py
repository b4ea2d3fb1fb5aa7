"""Assisted decoding changes the time, and not the tokens."""

import copy

import oracle
import pytest
import tiny
import torch
from driving import continued
from test_generate import PROMPTS, penalized
from tiny import released

import compat


@pytest.mark.parametrize("family", tiny.CAUSAL)
@pytest.mark.parametrize("draft", ["itself", "another", "lookup"])
def test_assisted_decoding(family, draft):
    model = tiny.build(family)
    other = tiny.build(family, **({"layer_norm_epsilon": 0.5} if family in ("gpt2", "t5", "bloom") else {}))
    next(other.parameters()).data[::3] *= -1
    options = {"assistant_model": model if draft == "itself" else other}
    first = "4.29"
    if draft == "lookup":
        options, first = {"prompt_lookup_num_tokens": 3}, "4.37"
    if released(before=first):
        with pytest.raises(compat.UnsupportedError, match=first):
            continued(model, PROMPTS[:1], **options)
        return
    output = continued(model, PROMPTS[:1], cache=continued(model, PROMPTS[:1, :3]).cache, max_new_tokens=14, **options)
    assert output.new_tokens.tolist() == [oracle.greedy(model, PROMPTS[0], 14)]
    more = continued(model, output.sequences, cache=output.cache)
    assert more.new_tokens.tolist() == [oracle.greedy(model, output.sequences[0], 6)]


@pytest.mark.skipif(released(before="4.29"), reason="this release has no assisted decoding")
def test_assisted_decoding_saves_calls_and_honours_penalties_or_refuses():
    model, calls = tiny.build("gpt2"), []
    model.register_forward_hook(lambda *_: calls.append(1))
    assistant = tiny.build("gpt2")
    assistant.generation_config.assistant_confidence_threshold = 0.0
    settings = copy.deepcopy(vars(assistant.generation_config))
    continued(model, PROMPTS[:1], assistant_model=assistant, max_new_tokens=14)
    assert len(calls) < 8
    assert vars(assistant.generation_config) == settings
    options = {"assistant_model": assistant, "repetition_penalty": 4.0, "max_new_tokens": 14}
    if released("4.35"):
        expected = oracle.greedy(model, PROMPTS[0], 14, adjust=penalized)
        assert continued(model, PROMPTS[:1], **options).new_tokens.tolist() == [expected]
    else:
        with pytest.raises(compat.UnsupportedError, match=r"4\.35"):
            continued(model, PROMPTS[:1], **options)


@pytest.mark.skipif(released(before="4.39"), reason="criteria cannot stop single rows yet")
@pytest.mark.parametrize("seed", range(6))
def test_a_criterion_that_only_a_rejected_draft_meets_ends_nothing(seed):
    model, prompt = tiny.build("gpt2"), tiny.ids(1, 6, seed)
    expected = oracle.greedy(model, prompt[0], 12)

    def is_off_course(ids, scores):
        return torch.tensor([int(ids[0, -1]) not in expected])

    options = {"assistant_model": tiny.build("gpt2", n_layer=1), "stopping_criteria": [is_off_course]}
    assert continued(model, prompt, max_new_tokens=12, **options).new_tokens.tolist() == [expected]
