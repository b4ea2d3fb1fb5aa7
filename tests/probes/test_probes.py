"""Each probe against what this release does when it is called by hand, and against upstream's known history."""

import json
from collections.abc import Mapping

import oracle
import pytest
import tiny
import torch
import transformers
from driving import needs_hub, python, step
from tiny import released

import compat
from compat import features
from compat._probes import rope
from compat._probes.tokenizing import reads_tokenizer_json

IDS = tiny.ids(2, 9)
KEYWORD = "cache" if released("5.24") else "past_key_values" if released("3.1") else "past"


def is_close(actual, expected):
    return actual.shape == expected.shape and torch.allclose(actual, expected, atol=1e-4)


def test_cache_keyword():
    model = tiny.build("gpt2")
    logits = model(IDS[:, 6:7], **{features.cache_keyword: model(IDS[:, :6])[1]})[0]
    assert is_close(logits, oracle.logits(model, IDS)[:, 6:7])
    assert features.cache_keyword == KEYWORD


def test_cache_layout():
    cache = tiny.build("gpt2")(IDS)[1]
    seen = "layers" if hasattr(cache, "layers") else "stacked" if isinstance(cache[0], torch.Tensor) else "tuples"
    assert features.cache_layout == seen
    assert seen == ("layers" if released("4.56") else "tuples" if released("4.3") else "stacked")


def test_forward_mutates_cache():
    model = tiny.build("gpt2")
    cache = model(IDS[:, :6])[1]
    first, second = (model(IDS[:, 6:7], **{KEYWORD: cache})[0] for _ in range(2))
    assert features.forward_mutates_cache == (not is_close(first, second)) == released("4.56")


def test_multi_token_continuation():
    model = tiny.build("gpt2")
    mask = {} if released("2.9", "2.11") else {"attention_mask": torch.ones_like(IDS)}
    logits = model(IDS[:, 6:].contiguous(), **mask, **{KEYWORD: model(IDS[:, :6])[1]})[0]
    assert features.multi_token_continuation == is_close(logits, oracle.logits(model, IDS)[:, 6:])
    assert features.multi_token_continuation != released("2.9", before="2.11")


def test_generate_accepts_cache_position():
    model = tiny.build("gpt2")
    arguments = {"attention_mask": torch.ones_like(IDS), "cache_position": torch.arange(6, 9), "max_length": 4}
    try:
        tokens = model.generate(IDS[:, 6:], **arguments, **{KEYWORD: model(IDS[:, :6])[1]})[:, -1]
    except (TypeError, ValueError, RuntimeError, IndexError):
        tokens = None
    works = tokens is not None and torch.equal(tokens, oracle.logits(model, IDS)[:, -1].argmax(-1))
    assert features.generate_accepts_cache_position == works == released("4.55", before="5.4")


@needs_hub
def test_chat_template_returns_dict():
    tokenizer, result = compat.load_tokenizer("distilbert/distilgpt2"), None
    if hasattr(tokenizer, "apply_chat_template"):
        result = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], chat_template="Hi")
    assert features.chat_template_returns_dict == isinstance(result, Mapping) == released("5")


@pytest.mark.skipif(not released("4.34", before="4.48"), reason="no chat templates, or torch 2 always brings jinja2")
def test_features_are_measured_without_jinja2():
    script = (
        "import sys; sys.modules['jinja2'] = None; import compat; print(compat.features.chat_template_returns_dict)"
    )
    assert python("-c", script).stdout == "False\n"


def test_attention_returns_cache():
    assert features.attention_returns_cache == released("4.28", before="4.48")


def test_list_index_is_tuple():
    grid = torch.arange(9).view(3, 3)
    assert features.list_index_is_tuple == (grid[[[0, 1], [1, 2]]].tolist() == [1, 5])


def test_every_feature_has_one_line_of_evidence():
    lines = [features.evidence(name) for name in features]
    assert len(lines) >= 7
    assert all(line and "\n" not in line for line in lines)
    with pytest.raises(compat.InputError, match="cache_keyword"):
        features.evidence("cache_keyward")


def expected_layout(family):
    if family == "t5" and released(before="2.9"):
        return None
    first_object = {"gpt2": "4.56", "bart": "4.56", "llama": "4.48"}.get(family, "4.54")
    if released(first_object):
        return "layers" if released("4.54") else "key_cache"
    early = {"gpt2": ("stacked", "4.3"), "bart": ("dicts", "4.1"), "bloom": ("folded", "4.44")}
    if family == "bloom" and released(before="4.22"):
        return "transposed"
    name, end = early.get(family, ("tuples", "2"))
    return name if released(before=end) else "tuples"


def expected_route(family):
    if family == "bart" and released(before="4.1"):
        return "one token at a time from the first, each given at its position"
    if family == "bart" and released(before="4.2"):
        return "one token at a time"
    if family == "t5" and released(before="4.12"):
        return "one token at a time" if released("2.9") else "recompute"
    return "one token at a time" if family == "gpt2" and released("2.9", "2.11") else "all new tokens at once"


@pytest.mark.parametrize("family", tiny.CAUSAL)
def test_probe_finds_the_fastest_right_route(family):
    found = compat.probe(tiny.build(family))
    assert (found.route, found.cache_layout) == (expected_route(family), expected_layout(family))
    assert found.kind == ("encoder-decoder" if family in tiny.SEQ2SEQ else "decoder")
    assert found.position_limit == (40 if family in ("gpt2", "opt", "bart") else None)
    assert found.evidence["route"] in str(found)


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_probe_of_padding(family):
    model, mask = tiny.build(family), tiny.mask("111111111", "001101111")
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    cache, logits = None, None
    for start, stop in ((0, 6), (6, 9)) if features.multi_token_continuation else ((0, 8), (8, 9)):
        keywords = {"position_ids": positions[:, start:stop].contiguous()} if family in ("gpt2", "llama") else {}
        ids = IDS[:, start:stop].contiguous()
        keywords.update({"use_cache": True} if family == "bloom" else {})
        logits, cache = model(ids, attention_mask=mask[:, :stop], **keywords, **{KEYWORD: cache})[:2]
    is_right = is_close(logits[1, -1], oracle.logits(model, IDS[1][mask[1] == 1][None])[0, -1])
    assert (compat.probe(model).padding == "holes") == is_right


def test_probe_of_an_encoder():
    found = compat.probe(tiny.build("bert"))
    assert (found.kind, found.cache_keyword, found.route) == ("encoder", None, "no cache")


def test_probe_never_calls_the_model_and_lists_what_the_twin_lacks():
    model, calls = tiny.build("gpt2", layer_norm_epsilon=3e-5).double(), []
    for module in (model, model.transformer, *model.transformer.h):
        module.register_forward_hook(lambda *_: calls.append(1))
    assert compat.probe(model).not_reproduced == ("torch.float64",)
    assert not calls


def test_a_class_is_probed_once_for_the_same_settings():
    built = []

    class Counted(transformers.GPT2LMHeadModel):
        def __init__(self, config):
            super().__init__(config)
            built.append(config.n_layer)

    for layers in (3, 5):
        step(tiny.build("gpt2", Counted, n_layer=layers), IDS)
    assert built == [3, 2, 5]


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="torch 1.x cannot intercept allocations")
def test_a_twin_that_stays_large_is_not_built():
    class Unshrinkable(transformers.GPT2LMHeadModel):
        def __init__(self, config):
            super().__init__(config)
            self.table = torch.zeros(10**12 if config.n_positions == 32 else 1)

        def forward(self, *args, **keywords):
            return super().forward(*args, **keywords)

    assert "TooLarge" in compat.probe(tiny.build("gpt2", Unshrinkable)).evidence["route"]


def test_probes_have_no_side_effects_and_ignore_the_callers_modes():
    script = """
import contextlib, json, logging, random, socket, sys, warnings
import numpy, torch, compat, tiny
from compat.cli import main
models = [tiny.build(family) for family in tiny.CAUSAL]
compat.probe, compat.features.list_index_is_tuple

def state():
    logger = logging.getLogger("transformers")
    return repr((torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1:3], logger.level,
                 [handler.filters for handler in logger.handlers], torch.is_grad_enabled()))

def no_network(*args):
    raise SystemExit("a probe used the network")

before, socket.socket.connect = state(), no_network
print("start", file=sys.stderr)
with warnings.catch_warnings(record=True) as caught, contextlib.ExitStack() as modes:
    warnings.simplefilter("always")
    if hasattr(torch, "compile"):
        for mode in (torch.inference_mode(), torch.autocast("cpu"), torch.device("meta")):
            modes.enter_context(mode)
    routes = [compat.probe(model).route for model in models]
    [getattr(compat.features, name) for name in compat.features]
    assert all(rule[1] is None or hasattr(rule[1], "pattern") or isinstance(rule[1], str) for rule in warnings.filters)
assert state() == before and not caught, [str(item.message) for item in caught]
print("end", file=sys.stderr)
print(json.dumps(routes))
main(["doctor", "--json"])
"""
    done = python("-c", script)
    routes, doctor = done.stdout.split("\n", 1)
    assert json.loads(routes) == [expected_route(family) for family in tiny.CAUSAL]
    assert "start\nend\n" in done.stderr
    report = json.loads(doctor)
    assert report["versions"]["transformers"] == transformers.__version__
    assert report["features"]["cache_keyword"]["value"] == KEYWORD
    assert {name: found["route"] for name, found in report["routes"].items()} == {
        family: expected_route(family) for family in tiny.CAUSAL
    }
    assert report["problems"] == []


@pytest.mark.skipif(
    not released("4.43", before="5"), reason="only these releases have shared functions for `rope_scaling`"
)
def test_what_the_rope_functions_read():
    assert rope.yarn_ignores_factor() == released("4.51", before="4.56")
    assert rope.unread_settings("yarn", {"factor": 2.0, "beta_fast": 16, "unheard_of": 1}) == {"unheard_of"}
    assert rope.unread_settings("yarn", {"factor": 2.0, "truncate": False}) == (
        set() if released("4.55") else {"truncate"}
    )


def test_tokenizer_json_is_read_by_default_from_4():
    assert reads_tokenizer_json() == released("4.0")
