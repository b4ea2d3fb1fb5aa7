"""Streaming equals generating, a step at a time."""

import asyncio
import gc
import threading

import oracle
import pytest
import tiny
import torch
from driving import continued

import compat

IDS = tiny.prompts(3, 5)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name == "compat-stream"]


def streamed(model, ids=IDS, **options):
    return continued(model, ids, call=compat.stream, **options)


def count_calls(model):
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))
    return calls


@pytest.mark.parametrize("family", tiny.present("gpt2", "llama", "bart", "t5"))
@pytest.mark.parametrize("rows", [("11111",), ("11111",) * 3, ("11111", "11100", "00011")])
@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("do_sample", [False, True])
def test_stream_equals_generate(family, rows, use_cache, do_sample):
    model, inputs = tiny.build(family), {"input_ids": IDS[: len(rows)], "attention_mask": tiny.mask(*rows)}
    options = {"max_new_tokens": 7, "use_cache": use_cache, "do_sample": do_sample}
    torch.manual_seed(1)
    options["eos_token_id"] = compat.generate(model, inputs, **options, eos_token_id=None).new_tokens[0, 3:5].tolist()
    torch.manual_seed(1)
    expected = compat.generate(model, inputs, **options)
    torch.manual_seed(1)
    stream = compat.stream(model, inputs, **options)
    chunks = list(stream)
    assert {chunk.shape for chunk in chunks} == {(len(rows), 1)}
    assert torch.equal(torch.cat(chunks, 1), expected.new_tokens)
    assert torch.equal(stream.result.sequences, expected.sequences)


def test_a_step_is_taken_only_when_the_reader_asks():
    model = tiny.build("gpt2")
    calls, stream = count_calls(model), streamed(model)
    assert not calls
    assert [len(calls) for _ in stream] == [1, 2, 3, 4, 5, 6]


def test_beams_give_one_final_chunk():
    model = tiny.build("gpt2")
    (chunk,) = streamed(model, num_beams=2)
    assert torch.equal(chunk, continued(model, IDS, num_beams=2).new_tokens)


@pytest.mark.skipif(tiny.released(before="4.38"), reason="this release has no static cache")
@pytest.mark.parametrize("option", ["assistant_model", "cache_implementation"])
def test_assisted_and_static_streams(option):
    model = tiny.build("llama")
    chunks = list(streamed(model, IDS[:1], max_new_tokens=30, **{option: model if "model" in option else "static"}))
    assert len(chunks) > 1
    assert torch.cat(chunks, 1).tolist() == [oracle.greedy(model, IDS[0], 30)]


def leave_a_loop(stream):
    for _ in stream:
        break


def leave_a_block(stream):
    with stream:
        next(stream)


def leave_an_async_loop(stream):
    async def read():
        async for _ in stream:
            break

    asyncio.run(read())


def leave_an_async_block(stream):
    async def read():
        async with stream:
            await stream.__anext__()

    asyncio.run(read())


@pytest.mark.parametrize("leave", [leave_a_loop, leave_a_block, leave_an_async_loop, leave_an_async_block])
def test_leaving_early_stops_the_work(leave):
    model = tiny.build("gpt2")
    calls, stream = count_calls(model), streamed(model)
    leave(stream)
    assert (len(calls), [thread.name for thread in threading.enumerate()].count("compat-stream")) == (1, 0)
    with pytest.raises(compat.InputError, match="closed"):
        next(stream)
    with pytest.raises(compat.InputError, match="no result"):
        _ = stream.result


def test_a_dropped_stream_stops():
    model = tiny.build("gpt2")
    calls = count_calls(model)
    next(streamed(model))
    gc.collect()
    assert len(calls) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_an_error_in_the_model_reaches_the_reader(is_async):
    model, chunks = tiny.build("gpt2"), []
    model.register_forward_hook(lambda *_: 1 / (2 - len(chunks)) and None)

    async def read():
        async for chunk in streamed(model):
            chunks.append(chunk)

    with pytest.raises(ZeroDivisionError):
        asyncio.run(read()) if is_async else [chunks.append(chunk) for chunk in streamed(model)]
    assert len(chunks) == 2


def test_the_event_loop_runs_during_a_step_and_a_cancelled_read_loses_nothing():
    model, gate = tiny.build("gpt2"), threading.Event()
    expected = continued(model, IDS).new_tokens
    model.register_forward_hook(lambda *_: gate.wait(30) and None)

    async def read():
        stream = streamed(model)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(stream.__anext__(), 0.01)
        gate.set()
        return [chunk async for chunk in stream]

    assert torch.equal(torch.cat(asyncio.run(read()), 1), expected)


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="these modes need torch 2")
def test_the_callers_modes_carry_over():
    model, seen = tiny.build("gpt2"), []

    def note(module, args, output):
        seen.append((output[0].dtype, torch.is_inference_mode_enabled(), torch.is_grad_enabled()))

    model.register_forward_hook(note)
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        stream = streamed(model, max_new_tokens=1)
    list(stream), list(streamed(model, max_new_tokens=1))
    assert seen == [(torch.bfloat16, True, False), (torch.float32, False, False)]


def speaking(vocabulary, rows):
    """A model whose rows say the given ids."""
    model, steps = tiny.build("gpt2", vocab_size=vocabulary), iter(zip(*rows))

    def say(module, args, logits):
        return torch.zeros_like(logits).scatter(2, torch.tensor(next(steps)).view(-1, 1, 1), 9.0)

    model.lm_head.register_forward_hook(say)
    return model


@pytest.mark.parametrize(
    ("name", "text"), [("distilbert/distilgpt2", "Fähre 😀 出发了 ok"), ("google-t5/t5-small", "Die Fähre fuhr ab.")]
)
def test_text_deltas_join_to_the_text_and_split_no_character(name, text):
    tokenizer = compat.load_tokenizer(name)
    ids = compat.encode(tokenizer, text)["input_ids"][0].tolist()
    deltas = list(streamed(speaking(50257, [ids]), IDS[:1, :1], max_new_tokens=len(ids)).text(tokenizer))
    assert "".join(deltas) == text
    assert len(deltas) > 3
    assert all(delta and "\ufffd" not in delta for delta in deltas)


def test_text_deltas_of_a_batch_leave_out_padding_and_end_with_what_is_left():
    tokenizer = compat.load_tokenizer("distilbert/distilgpt2")
    half_an_emoji = compat.encode(tokenizer, "😀")["input_ids"][0, 0].item()
    model = speaking(50257, [[464, 26450, half_an_emoji], [464, 50256, 464]])

    async def read():
        stream = streamed(model, IDS[:2, :1], max_new_tokens=3, eos_token_id=50256, pad_token_id=0)
        return [deltas async for deltas in stream.text(tokenizer)]

    assert asyncio.run(read()) == [["The", "The"], [" ferry", ""], ["\ufffd", ""]]
