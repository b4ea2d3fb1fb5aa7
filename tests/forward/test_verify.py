"""verify and `compat doctor MODEL`."""

import json

import oracle
import pytest
import tiny
import torch
from driving import continued, needs_hub, step
from test_conditions import NeedsMoreAndScales, subclassed

import compat
from compat.cli import main

IDS = tiny.ids(2, 9)


@pytest.mark.parametrize("family", [*tiny.CAUSAL, "bert", *tiny.present("mamba", "jamba", "whisper")])
def test_a_sound_model_passes_and_is_left_as_it_was(family):
    model = tiny.build(family, attn_implementation="eager").train()
    verification = compat.verify(model)
    assert verification.ok, str(verification)
    assert all(f"ok: {check.name}" in str(verification) for check in verification.checks)
    assert all(module.training for module in model.modules())


def test_a_hook_that_breaks_the_cache_is_found():
    model = tiny.build("gpt2")
    model.lm_head.register_forward_hook(lambda _, args, logits: logits + torch.arange(logits.shape[1]).float()[:, None])
    verification = compat.verify(model)
    assert not verification.ok
    assert "FAILED: several tokens, then one, after a cache was off by" in str(verification)


def test_verify_finds_the_route_of_a_model_with_no_twin():
    model, plain = subclassed(type("Own", (NeedsMoreAndScales,), {}))
    assert compat.probe(model).route == "recompute"
    assert compat.verify(model).ok
    counter = oracle.TokenCounter(model)
    logits = step(model, IDS[:, 6:], step(model, IDS[:, :6]).cache).logits
    assert counter.columns == 9
    oracle.assert_close(logits, 2 * oracle.logits(plain, IDS)[:, 6:])


@pytest.mark.skipif(not tiny.present("mistral"), reason="this release has no Mistral")
def test_a_window_that_is_too_wide_is_corrected_and_reported():
    model, ids = tiny.build("mistral", num_hidden_layers=1), tiny.ids(1, 9)
    window_alone = oracle.plain(model, ids[:, -4:])[0][:, -1]
    keeps_window = torch.allclose(oracle.plain(model, ids)[0][:, -1], window_alone, atol=1e-4)
    oracle.assert_close(step(model, ids).last_logits, window_alone)
    assert ("too many through its window" in compat.verify(model).checks[-1].outcome) != keeps_window
    assert model.config.sliding_window == 4


@pytest.mark.skipif(not tiny.released("4.43", "5.21"), reason="only these releases build Gemma 2 with SDPA")
def test_a_cap_that_sdpa_ignores_is_corrected_and_reported():
    sdpa, eager = (
        tiny.build("gemma2", attn_implementation=kind, attn_logit_softcapping=1.0) for kind in ("sdpa", "eager")
    )
    expected, faulty = oracle.plain(eager, IDS)[0], oracle.plain(sdpa, IDS)[0]
    assert not torch.allclose(faulty, expected, atol=1e-4)
    oracle.assert_close(step(sdpa, IDS[:, 6:], step(sdpa, IDS[:, :6]).cache).logits, expected[:, 6:])
    assert continued(sdpa, IDS[:1]).new_tokens.tolist() == [oracle.greedy(eager, IDS[0], 6)]
    assert ["compat corrects" in compat.verify(model).checks[-1].outcome for model in (sdpa, eager)] == [True, False]
    assert torch.equal(oracle.plain(sdpa, IDS)[0], faulty)


@pytest.mark.skipif(tiny.released(before="4.42"), reason="GPT-2 has no SDPA yet")
def test_a_scale_that_sdpa_ignores_is_corrected():
    sdpa, eager = (
        tiny.build("gpt2", attn_implementation=kind, scale_attn_by_inverse_layer_idx=True) for kind in ("sdpa", "eager")
    )
    oracle.assert_close(step(sdpa, IDS[:, 6:], step(sdpa, IDS[:, :6]).cache).logits, oracle.logits(eager, IDS)[:, 6:])


@needs_hub
def test_the_doctor_on_a_model(capsys, tmp_path):
    assert main(["doctor", "distilbert/distilgpt2", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["model"]["ok"]
    assert len(report["model"]["checks"]) == 5
    assert main(["doctor", str(tmp_path)]) == 1
    assert "has no config.json" in capsys.readouterr().out
