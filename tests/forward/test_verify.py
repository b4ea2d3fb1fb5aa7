"""verify and `compat doctor MODEL`."""

import json

import oracle
import pytest
import tiny
import torch
from driving import needs_hub, step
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
def test_a_release_whose_own_forward_sees_past_the_window_is_reported():
    model, ids = tiny.build("mistral", num_hidden_layers=1), tiny.ids(1, 9)
    other = torch.cat([tiny.ids(1, 5, seed=1), ids[:, 5:]], 1)
    keeps_window = torch.allclose(oracle.logits(model, ids)[0, -1], oracle.logits(model, other)[0, -1], atol=1e-5)
    assert compat.verify(model).checks[-1].ok == keeps_window


@pytest.mark.skipif(not tiny.released("4.43", "5.21"), reason="only these releases build Gemma 2 with SDPA")
def test_sdpa_that_differs_from_eager_attention_is_reported():
    models = [tiny.build("gemma2", attn_implementation=kind, attn_logit_softcapping=1.0) for kind in ("sdpa", "eager")]
    assert not torch.allclose(*(oracle.logits(model, IDS) for model in models), atol=1e-4)
    assert [compat.verify(model).checks[-1].ok for model in models] == [False, True]


@needs_hub
def test_the_doctor_on_a_model(capsys, tmp_path):
    assert main(["doctor", "distilbert/distilgpt2", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["model"]["ok"]
    assert len(report["model"]["checks"]) == 5
    assert main(["doctor", str(tmp_path)]) == 1
    assert "has no config.json" in capsys.readouterr().out
