"""Where a model's own `generate` is more than a loop over `forward`, compat gives its tokens."""

import oracle
import pytest
import tiny
import torch
import transformers
from driving import continued
from samples import IMAGE, blip, paligemma

import compat

TEXT = tiny.ids(1, 6) % 50 + 4
PIXELS = (torch.arange(192.0) ** 1.5).sin().view(1, 3, 8, 8) * 3


@pytest.mark.skipif(tiny.released(before="4.47"), reason="PaliGemma does not run on text alone yet")
@torch.no_grad()
def test_the_new_tokens_of_paligemma_do_not_join_its_prefix():
    model, ids = paligemma(), torch.cat([torch.full((1, 4), IMAGE), TEXT], 1)
    options = {"pixel_values": PIXELS, "max_new_tokens": 6, "suppress_tokens": [IMAGE], "eos_token_id": 63}
    first = compat.generate(model, ids, **options)
    assert torch.equal(first.sequences, model.generate(ids, **options))
    ids = torch.cat([first.sequences, TEXT], 1)
    assert torch.equal(
        compat.generate(model, ids, cache=first.cache, **options).sequences, model.generate(ids, **options)
    )


@pytest.mark.skipif(tiny.released(before="4.27"), reason="this release has no BLIP")
@pytest.mark.parametrize("prompt", [{}, {"input_ids": TEXT}])
def test_blip_rewrites_its_prompt(prompt):
    model, before = blip(), TEXT.clone()
    expected = model.generate(PIXELS, **{name: ids.clone() for name, ids in prompt.items()}, max_new_tokens=5)
    stream = compat.stream(model, {"pixel_values": PIXELS, **prompt}, max_new_tokens=5)
    assert torch.equal(torch.cat(list(stream), 1), stream.result.new_tokens)
    assert torch.equal(stream.result.sequences, expected)
    assert torch.equal(TEXT, before)


@pytest.mark.skipif(tiny.released(before="4.27"), reason="this release has no BLIP")
def test_a_padded_row_of_blip_gets_what_it_gets_alone():
    model, pixels, mask = blip(), torch.cat([PIXELS, -PIXELS]), tiny.mask("111111", "000111")
    output = compat.generate(model, TEXT.repeat(2, 1), attention_mask=mask, pixel_values=pixels, max_new_tokens=4)
    for row, prompt in enumerate((TEXT, TEXT[:, 3:])):
        alone = model.generate(pixels[row, None], prompt.clone(), max_new_tokens=4)[0]
        assert torch.equal(output.sequences[row][output.attention_mask[row] == 1], alone)


@pytest.mark.skipif(tiny.released(before="4.26"), reason="a twin's generate cannot be told from its faults")
def test_a_subclass_with_a_generate_of_its_own():
    class Reversing(transformers.GPT2LMHeadModel):
        def generate(self, input_ids, **options):
            return super().generate(input_ids.flip(1), **options)

    model = tiny.build("gpt2", Reversing)
    assert continued(model, TEXT).new_tokens.tolist() == [oracle.greedy(model, TEXT[0].flip(0), 6)]


@pytest.mark.skipif(tiny.released(before="4.26"), reason="as above")
@pytest.mark.parametrize("options", [{}, {"output_hidden_states": True}])
def test_a_subclass_whose_generate_calls_compat(options):
    class Ported(transformers.GPT2LMHeadModel):
        def generate(self, input_ids, **options):
            return compat.generate(self, input_ids, **options).sequences

    model = tiny.build("gpt2", Ported)
    sequences = model.generate(TEXT, max_new_tokens=6, eos_token_id=None, **options)
    assert sequences[:, 6:].tolist() == [oracle.greedy(model, TEXT[0], 6)]


@pytest.mark.skipif(tiny.released(before="4.38"), reason="Whisper takes one window of audio")
@pytest.mark.parametrize("windows", [1, 2])
def test_whisper_keeps_its_timestamps_and_takes_long_audio(windows):
    model = compat.load_model("openai/whisper-tiny")
    model.generation_config.return_timestamps = True
    audio = (torch.arange(80 * 3000.0) * 0.01).sin().view(1, 80, 3000).repeat(1, 1, windows)
    options = {"language": "en", "max_new_tokens": 2}
    output = compat.generate(model, {"input_features": audio}, **options)
    assert torch.equal(output.sequences, model.generate(audio, **options))
    if tiny.released("4.46"):  # earlier releases ignore that setting for a single window
        assert (output.new_tokens > model.generation_config.no_timestamps_token_id).any()


@pytest.mark.skipif(tiny.released(before="4.26"), reason="this release has no generation config")
def test_whisper_with_an_option_that_needs_the_real_model():
    model = tiny.build("whisper")
    output = continued(model, tiny.prompts(1, 3), output_hidden_states=True)
    assert output.new_tokens.tolist() == [oracle.greedy(model, tiny.prompts(1, 3)[0], 6)]


def test_without_a_mask_the_pad_token_is_padding():
    model, ids = tiny.build("gpt2"), torch.cat([torch.full((1, 3), tiny.PAD, dtype=torch.long), TEXT], 1)
    assert continued(model, ids).new_tokens.tolist() == [oracle.greedy(model, TEXT[0], 6)]


@pytest.mark.skipif(tiny.released(before="4.2"), reason="generate returns a bare tensor")
@pytest.mark.parametrize(("options", "allowed"), [({}, 50), ({"top_k": None}, 61)])
def test_top_k_can_be_switched_off(options, allowed):
    output = continued(tiny.build("gpt2"), TEXT, do_sample=True, output_scores=True, **options)
    assert int(torch.isfinite(output.native.scores[0]).sum()) == allowed


def test_the_caller_may_write_to_every_tensor_that_it_gives_or_gets():
    model, ids = tiny.build("gpt2"), TEXT.clone()
    stream = continued(model, ids, call=compat.stream)
    ids.fill_(9)
    for chunk in stream:
        chunk.fill_(9)
    output, whole = stream.result, TEXT[0].tolist() + oracle.greedy(model, TEXT[0], 6)
    assert output.sequences.tolist() == [whole]
    for tensor in (output.sequences, output.new_tokens, output.attention_mask):
        tensor.fill_(0)
    expected = oracle.logits(model, torch.tensor([[*whole, 7]]))[:, -1:]
    oracle.assert_close(compat.forward(model, [7], cache=output.cache).logits, expected)
