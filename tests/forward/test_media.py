"""Speech and vision: a cached prefix is reused only if its audio or image is the same too."""

import inspect

import oracle
import pytest
import tiny
import torch
import transformers
from oracle import assert_close
from samples import IMAGE, gemma3, llava

import compat
from compat import InputError, UnsupportedError

needs_whisper = pytest.mark.skipif(not tiny.present("whisper"), reason="this release has no Whisper")
needs_llava = pytest.mark.skipif(tiny.released(before="4.47"), reason="LLaVA does not run on text alone yet")
GREEDY = {"max_new_tokens": 5, "eos_token_id": None}
TEXT = tiny.ids(2, 6) % 50 + 4
IDS = torch.cat([TEXT[:, :2], torch.full((2, 4), IMAGE, dtype=torch.long), TEXT[:, 2:]], 1)


def pictures(count, seed=1):
    return (seed * torch.arange(count * 192.0) ** 1.5).sin().view(count, 3, 8, 8) * 3


@needs_whisper
def test_whisper_streams_and_refuses_other_audio_beside_a_cache():
    model = tiny.build("whisper")
    audio, other = oracle.source_for(model, 1), oracle.source_for(model, 1, tiny.ids(1, 5))
    stream = compat.stream(model, audio, **GREEDY)
    assert torch.cat(list(stream), 1).tolist() == [oracle.greedy(model, [tiny.START], 5)]
    with pytest.raises(InputError, match="another source"):
        compat.generate(model, other, decoder_input_ids=stream.result.sequences, cache=stream.result.cache)


@pytest.mark.skipif(tiny.released(before="4.26"), reason="this release reads no generation config")
@pytest.mark.parametrize("options", [{}, {"language": "german", "task": "translate"}])
@torch.no_grad()
def test_whisper_tiny_is_told_its_language_and_task(options):
    model = compat.load_model("openai/whisper-tiny")
    config, audio = model.generation_config, (torch.arange(80 * 3000.0) * 0.01).sin().view(1, 80, 3000)
    output = compat.generate(model, {"input_features": audio}, max_new_tokens=2, **options)
    logits = model(audio, decoder_input_ids=output.sequences).logits[0]
    language = config.lang_to_id["<|de|>"] if options else max(config.lang_to_id.values(), key=lambda i: logits[0, i])
    task = config.task_to_id[options.get("task", "transcribe")]
    assert output.sequences[0, :4].tolist() == [config.decoder_start_token_id, language, task, 50363]
    allowed = logits[3].index_fill(0, torch.tensor(config.suppress_tokens + config.begin_suppress_tokens), -1e9)
    assert output.new_tokens[0, 0] == allowed.argmax()


def seen(model, ids, pixels):
    return model(input_ids=ids, pixel_values=pixels, attention_mask=torch.ones_like(ids), use_cache=False).logits


def greedy(model, ids, pixels):
    for _ in range(5):
        ids = torch.cat([ids, seen(model, ids, pixels)[:, -1:, :IMAGE].argmax(2)], 1)
    return ids[:, -5:].tolist()


def described(model, ids, pixels, call=compat.generate, **options):
    return call(model, {"input_ids": ids, "pixel_values": pixels}, **GREEDY, suppress_tokens=[IMAGE], **options)


def count_images(model):
    counts = []
    tower = next(module for name, module in model.named_modules() if name.endswith("patch_embedding"))
    tower.register_forward_hook(lambda _, args, output: counts.append(len(output)))
    return counts


@needs_llava
def test_forward_after_an_image(tmp_path):
    model, pixels = llava(), pictures(2)
    expected, images = seen(model, IDS, pixels), count_images(model)
    cache = compat.forward(model, IDS[:, :8], pixel_values=pixels).cache
    assert_close(compat.forward(model, IDS[:, 8:], cache=cache).logits, expected[:, 8:])
    assert_close(compat.forward(model, IDS[1:, 6:], cache=cache.select(1).keep(6)).logits, expected[1:, 6:])
    assert images == [2]
    assert_close(compat.forward(model, IDS[:, 2:], cache=cache.keep(2), pixel_values=pixels).logits, expected[:, 2:])
    with pytest.raises(UnsupportedError, match="image"):
        cache.keep(4)
    compat.forward(model, IDS[:, :8], pixel_values=pixels, use_cache=False).cache.save(tmp_path / "cache")
    recomputed = compat.forward(model, IDS[:, 8:], cache=compat.KVCache.load(tmp_path / "cache"))
    assert_close(recomputed.logits, expected[:, 8:])


@needs_llava
@pytest.mark.parametrize("same_image", [True, False])
def test_a_prefix_is_reused_only_with_the_same_image(same_image):
    model, pixels = llava(), pictures(2)
    asked = pixels.clone() if same_image else pictures(2, seed=2)
    expected = greedy(model, IDS, asked)
    assert same_image or expected != greedy(model, IDS, pixels)
    cache, images = compat.forward(model, IDS[:, :8], pixel_values=pixels).cache, count_images(model)
    assert torch.cat(list(described(model, IDS, asked, compat.stream, cache=cache)), 1).tolist() == expected
    assert images == ([] if same_image else [2])


@needs_llava
def test_a_second_image_in_the_next_turn():
    model, pixels = llava(), pictures(2)
    first = described(model, IDS[:1], pixels[:1])
    whole = torch.cat([first.sequences, IDS[1:]], 1)
    expected, images = greedy(model, whole, pixels), count_images(model)
    assert described(model, whole, pixels, cache=first.cache).new_tokens.tolist() == expected
    assert images == [1]


@needs_llava
def test_a_padded_batch_with_images_and_beams():
    model, pixels, mask = llava(), pictures(2), tiny.mask("1111111111", "1111111100")
    output = described(model, IDS, pixels, attention_mask=mask)
    assert output.new_tokens.tolist() == greedy(model, IDS[:1], pixels[:1]) + greedy(model, IDS[1:, :8], pixels[1:])
    beams = described(model, IDS, pixels, num_beams=2) if tiny.released("4.54") else output
    more = compat.forward(model, TEXT[:, :1], cache=beams.cache).last_logits
    assert_close(more[:1], seen(model, torch.cat([beams.sequences, TEXT[:, :1]], 1)[:1], pixels[:1])[:, -1])


@pytest.mark.skipif(tiny.released(before="4.52"), reason="Gemma 3 does not read token types at inference yet")
@torch.no_grad()
def test_an_image_that_attends_both_ways_after_a_cache():
    model, pixels, ids = gemma3(), pictures(1), torch.cat([TEXT[1:], IDS[:1]], 1)
    types = (ids == IMAGE).long()
    expected = model(ids, pixel_values=pixels, token_type_ids=types, use_cache=False).logits
    cache = compat.forward(model, ids[:, :7], token_type_ids=types[:, :7]).cache
    later = compat.forward(model, ids[:, 7:], token_type_ids=types[:, 7:], pixel_values=pixels, cache=cache)
    assert_close(later.logits, expected[:, 7:])
    turn = described(model, ids, pixels, token_type_ids=types, cache=cache, output_logits=True)
    assert_close(turn.native.logits[0], expected[:, -1])


@pytest.mark.skipif(tiny.released(before="4.57"), reason="Qwen2-VL's config is laid out differently")
@torch.no_grad()
def test_a_model_that_keeps_an_offset_for_positions_on_itself():
    def build():
        text = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "vocab_size": 64}
        text.update(num_attention_heads=2, num_key_value_heads=2, bos_token_id=2, eos_token_id=3)
        text.update(rope_scaling={"rope_type": "default", "mrope_section": [2, 3, 3]})
        vision = {"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "patch_size": 2}
        marks = {"image_token_id": IMAGE, "video_token_id": 61, "vision_start_token_id": 59}
        config = transformers.Qwen2VLConfig(text_config=text, vision_config=vision, **marks)
        return tiny.with_known_weights(transformers.Qwen2VLForConditionalGeneration(config))

    def inputs(ids):
        picture = {"pixel_values": pictures(2).view(16, 24), "image_grid_thw": torch.tensor([[1, 4, 4]])}
        return {"input_ids": ids, **picture, **({"mm_token_type_ids": (ids == IMAGE).long()} if takes_types else {})}

    model, ids = build(), IDS[:1].index_fill(1, torch.tensor([1]), 59)
    takes_types = "mm_token_type_ids" in inspect.signature(model.forward).parameters
    text_cache = compat.forward(model, TEXT[:1, :4]).cache
    image_cache = compat.forward(model, inputs(ids[:, :8])).cache
    model(**inputs(ids))  # leaves its offset on the model
    assert_close(compat.forward(model, TEXT[:1, 4:], cache=text_cache).logits, build()(TEXT[:1]).logits[:, 4:])
    assert_close(compat.forward(model, ids[:, 8:], cache=image_cache).logits, build()(**inputs(ids)).logits[:, 8:])
    output = compat.generate(model, inputs(ids), cache=image_cache, **GREEDY, suppress_tokens=[59, 60, 61, 62, 63])
    assert torch.equal(build()(**inputs(output.sequences)).logits[:, 9:-1, :59].argmax(2), output.new_tokens)
