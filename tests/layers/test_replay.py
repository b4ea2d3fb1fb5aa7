"""Layers that run one at a time give what they give inside their model."""

import copy

import pytest
import tiny
import torch
from oracle import assert_close

import compat
from compat import InputError, UnsupportedError

pytestmark = pytest.mark.skipif(tiny.released(before="4.36"), reason="these calls are for 4.36 and later")
IDS, MASK = tiny.ids(2, 9), tiny.mask("111111111", "001111111")
DECODERS = [family for family in tiny.EVERY_FAMILY if family not in ("bart", "t5", "marian", "whisper")]


def outputs_inside(model, **inputs):
    outputs = []
    hooks = [
        layer.register_forward_hook(
            lambda _, args, result: outputs.append(result if torch.is_tensor(result) else result[0])
        )
        for layer in compat.decoder_layers(model)
    ]
    model(**inputs, use_cache=False)
    for each in hooks:
        each.remove()
    return outputs


@pytest.mark.parametrize("family", DECODERS)
@torch.no_grad()
def test_each_layer_gives_what_it_gives_in_its_model(family):
    model, ran = tiny.build(family), []
    inputs = {"input_ids": IDS, **({} if family == "mamba" else {"attention_mask": MASK})}  # it took none at first
    expected = outputs_inside(model, **inputs)
    for module in compat.decoder_layers(model).modules():
        module.register_forward_hook(lambda *_: ran.append(True))
    hidden, calls = compat.layer_calls(model, inputs)
    assert not ran
    assert len(calls) == len(expected)
    for call, own in zip(calls, expected):
        hidden = call(hidden)
        assert torch.equal(hidden, own)


@torch.no_grad()
def test_a_layer_that_was_replaced_or_converted_afterwards():
    model = tiny.build("llama")
    hidden, calls = compat.layer_calls(model, IDS, attention_mask=MASK)
    model.model.layers[0] = copy.deepcopy(model.model.layers[0])
    model.model.layers[0].mlp.down_proj.weight.mul_(2)
    expected = outputs_inside(model, input_ids=IDS, attention_mask=MASK)[0]
    assert torch.equal(calls[0](hidden), expected)
    model.model.layers[0].double()
    assert_close(calls[0](hidden.double()).float()[:, 2:], expected[:, 2:])


def test_a_model_that_passes_a_bias_from_layer_to_layer_is_refused():
    with pytest.raises(UnsupportedError, match="more than hidden states"):
        compat.layer_calls(tiny.build("t5"), IDS, decoder_input_ids=IDS)


def test_wrong_arguments():
    model = tiny.build("llama")
    with pytest.raises(InputError, match="atention_mask"):
        compat.layer_calls(model, IDS, atention_mask=MASK)
    hidden, calls = compat.layer_calls(model, IDS)
    with pytest.raises(InputError, match=r"\[2, 9, 24\]"):
        calls[0](hidden[:1])
    with pytest.raises(InputError, match="no layer 3"):
        compat.rotary(model, IDS, 3)
    with pytest.raises(InputError, match="batch, tokens"):
        compat.rotary(model, IDS[0])
    with pytest.raises(UnsupportedError, match="no rotary"):
        compat.rotary(tiny.build("gpt2"), IDS)


@pytest.mark.parametrize(
    ("family", "layer", "base", "size"),
    [
        case
        for case in [
            ("llama", 2, 1e4, 6),
            ("mixtral", 0, 1e6, 6),
            ("gemma3_text", 0, 1e4, 8),
            ("gemma3_text", 1, 1e6, 8),
        ]
        if tiny.present(case[0])
    ],
)
def test_rotary_follows_the_formula(family, layer, base, size):
    positions = torch.tensor([[0, 1, 7], [30, 2, 3]])
    angles = (positions[..., None] / base ** (torch.arange(0, size, 2) / size)).repeat(1, 1, 2)
    cos, sin = compat.rotary(tiny.build(family), positions, layer)
    assert_close(cos, angles.cos())
    assert_close(sin, angles.sin())


def test_a_model_that_runs_its_layers_twice_is_refused():
    class Looping(type(tiny.build("llama").model)):
        def forward(self, input_ids=None, **keywords):
            states = super().forward(input_ids, **keywords)[0]
            return super().forward(**{**keywords, "inputs_embeds": states})

    model = tiny.build("llama")
    model.model.__class__ = Looping
    with pytest.raises(UnsupportedError, match="each layer once"):
        compat.layer_calls(model, IDS)
