"""Each option of generate, against an uncached argmax loop or upstream's own generate."""

import copy
import types

import oracle
import pytest
import tiny
import torch
import transformers
from driving import continued, needs_hub, real_rows
from tiny import released

import compat

PROMPTS = tiny.prompts(3, 5)
MASKS = {"none": ("11111",) * 3, "right": ("11111", "11100", "10000"), "left": ("11111", "00111", "00001")}
NEVER = float("-inf")


def padded(side):
    """The rows of PROMPTS cut to the lengths of a mask: ids, the mask, and each row alone."""
    mask = tiny.mask(*MASKS[side])
    rows = [row[:count] for row, count in zip(PROMPTS, mask.sum(1).tolist())]
    return torch.full_like(PROMPTS, tiny.PAD).masked_scatter(mask == 1, torch.cat(rows)), mask, rows


def banning(scores, tokens):
    return scores.index_fill(0, torch.tensor(list(tokens), dtype=torch.long), NEVER)


def set_default(model, **settings):
    for name, value in settings.items():
        setattr(getattr(model, "generation_config", None) or model.config, name, value)


@pytest.mark.parametrize("family", tiny.CAUSAL + tiny.present("mistral", "mamba"))
@pytest.mark.parametrize("side", MASKS)
def test_each_row_gets_the_greedy_tokens_that_it_gets_alone(family, side):
    model, (ids, mask, rows) = tiny.build(family), padded(side)
    output = continued(model, ids, mask)
    assert output.new_tokens.tolist() == [oracle.greedy(model, row, 6) for row in rows]
    assert torch.equal(output.sequences, torch.cat([ids, output.new_tokens], 1))
    assert torch.equal(output.cache.attention_mask, output.attention_mask)


@pytest.mark.parametrize("family", tiny.SEQ2SEQ)
@pytest.mark.parametrize("side", MASKS)
def test_a_padded_source(family, side):
    model, (ids, mask, rows) = tiny.build(family), padded(side)
    counter = oracle.TokenCounter(model)
    output = compat.generate(model, ids, attention_mask=mask, max_new_tokens=6, eos_token_id=None)
    assert counter.encoder_runs == 1
    assert output.new_tokens.tolist() == [oracle.greedy(model, [tiny.START], 6, row[None]) for row in rows]
    assert output.sequences[:, 0].tolist() == [tiny.START] * 3


@pytest.mark.parametrize("family", ["gpt2", "bart"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_end_tokens(family, count):
    model = tiny.build(family)
    ends = [oracle.greedy(model, row, 6)[step] for row, step in zip(PROMPTS, (3, 1, 2))][:count]
    output = continued(model, PROMPTS, eos_token_id=ends)
    expected = [oracle.greedy(model, row, 6, ends=ends) for row in PROMPTS]
    width = max(map(len, expected))
    assert output.new_tokens.tolist() == [row + [tiny.PAD] * (width - len(row)) for row in expected]
    assert real_rows(output) == expected


@pytest.mark.parametrize("family", ["gpt2", "bart"])
@pytest.mark.parametrize("side", MASKS)
@pytest.mark.parametrize("option", ["min_length", "min_new_tokens"])
@pytest.mark.parametrize("several", [False, True])
def test_least_lengths(family, side, option, several):
    model, (ids, mask, rows) = tiny.build(family), padded(side)
    firsts = [oracle.greedy(model, row, 1)[0] for row in rows]
    ends = sorted(set(firsts)) if several else firsts[2:]
    output = continued(model, ids, mask, eos_token_id=ends, **{option: 7 if option == "min_length" else 3})
    for actual, row in zip(real_rows(output), rows):
        least = 7 if option == "min_length" else len(row) + 3

        def adjust(ids, scores, least=least):
            return banning(scores, ends) if len(ids) < least else scores

        assert actual == oracle.greedy(model, row, 6, ends=ends, adjust=adjust)


def without_repeats(size):
    def adjust(ids, scores):
        grams = [ids[i : i + size] for i in range(len(ids) - size + 1)]
        return banning(scores, [gram[-1] for gram in grams if gram[:-1] == ids[len(ids) - size + 1 :]])

    return adjust


def penalized(ids, scores):
    seen = torch.tensor(sorted(set(ids)))
    return scores.index_put((seen,), torch.where(scores[seen] < 0, scores[seen] * 4, scores[seen] / 4))


@pytest.mark.parametrize("family", ["gpt2", "t5"])
@pytest.mark.parametrize("side", MASKS)
@pytest.mark.parametrize(
    ("options", "adjust"),
    [
        ({"repetition_penalty": 4.0}, penalized),
        ({"no_repeat_ngram_size": 1}, without_repeats(1)),
        ({"no_repeat_ngram_size": 2}, without_repeats(2)),
    ],
)
def test_penalties_do_not_see_padding(family, side, options, adjust):
    model, (ids, mask, rows) = tiny.build(family), padded(side)
    expected = [oracle.greedy(model, row, 10, adjust=adjust) for row in rows]
    assert expected != [oracle.greedy(model, row, 10) for row in rows]
    # The padding is a token that the shortest row goes on to choose.
    pad = expected[2][0]
    output = continued(model, ids.masked_fill(mask == 0, pad), mask, max_new_tokens=10, pad_token_id=pad, **options)
    assert output.new_tokens.tolist() == expected


def test_bad_words():
    model = tiny.build("gpt2")
    bad = oracle.greedy(model, PROMPTS[0], 1)
    expected = oracle.greedy(model, PROMPTS[0], 6, adjust=lambda ids, scores: banning(scores, bad))
    assert continued(model, PROMPTS[:1], bad_words_ids=[bad]).new_tokens.tolist() == [expected]


@pytest.mark.parametrize("family", tiny.SEQ2SEQ)
@pytest.mark.parametrize("start", ["decoder_start_token_id", "bos_token_id", "eos_token_id"])
@pytest.mark.parametrize("call", [compat.generate, lambda *args, **options: finished(compat.stream(*args, **options))])
def test_the_set_up_of_an_encoder_decoder_comes_from_its_generation_config(family, start, call):
    model = tiny.build(family)
    end = oracle.greedy(model, [20, 30], 1)[0] if start != "eos_token_id" else 20
    model.config.decoder_start_token_id = None
    set_default(model, **{"decoder_start_token_id": None, "bos_token_id": None, "eos_token_id": end, start: 20})
    set_default(model, forced_bos_token_id=30, min_length=6, no_repeat_ngram_size=1 + (start == "eos_token_id"))

    def adjust(ids, scores):
        return without_repeats(1 + (start == "eos_token_id"))(ids, banning(scores, [end]) if len(ids) < 6 else scores)

    output = call(model, oracle.SOURCE, max_new_tokens=8)
    assert output.sequences.tolist() == [[20, 30, *oracle.greedy(model, [20, 30], 7, ends=[end], adjust=adjust)]]


def finished(stream):
    list(stream)
    return stream.result


def test_a_forced_last_token():
    model = tiny.build("bart")
    tokens = continued(model, PROMPTS[:1], forced_eos_token_id=9, eos_token_id=9, min_new_tokens=6).new_tokens
    assert tokens.tolist() == [[*oracle.greedy(model, PROMPTS[0], 5, adjust=lambda _, s: banning(s, [9])), 9]]


@pytest.mark.skipif(released(before="4.35"), reason="the model's config overrules its generation config")
def test_a_setting_of_the_config_can_be_switched_off_in_the_generation_config():
    model = tiny.build("bart", forced_eos_token_id=9)
    model.generation_config.forced_eos_token_id = None
    assert continued(model, PROMPTS[:1]).new_tokens.tolist() == [oracle.greedy(model, PROMPTS[0], 6)]


def test_lengths():
    model = tiny.build("gpt2")
    assert compat.generate(model, PROMPTS, eos_token_id=None).new_tokens.shape[1] == 20
    assert compat.generate(model, tiny.ids(1, 36), eos_token_id=None).new_tokens.shape[1] == 4
    set_default(model, max_new_tokens=2)
    assert compat.generate(model, PROMPTS, eos_token_id=None).new_tokens.shape[1] == 2
    assert compat.generate(model, PROMPTS, eos_token_id=None, max_length=9).new_tokens.shape[1] == 4


@pytest.mark.parametrize("options", [{}, {"temperature": 0.7, "top_k": 5}, {"top_p": 0.8, "num_return_sequences": 2}])
def test_sampling_draws_what_upstream_draws(options):
    model, ids = tiny.build("gpt2", eos_token_id=None), PROMPTS
    compat.probe(model)
    torch.manual_seed(3)
    expected = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=True, max_length=11, **options)
    torch.manual_seed(3)
    assert torch.equal(continued(model, ids, do_sample=True, **options).sequences, expected)
    assert not torch.equal(continued(model, ids, do_sample=True, **options).sequences, expected)


def test_logits_processors_see_the_whole_sequence():
    model = tiny.build("gpt2")

    def no_first_token_again(ids, scores):
        return scores.scatter(1, ids[:, 5:6], NEVER)

    if released(before="4.15"):
        with pytest.raises(compat.UnsupportedError, match=r"logits_processor needs transformers 4\.15"):
            continued(model, PROMPTS, logits_processor=[no_first_token_again])
        return
    expected = [oracle.greedy(model, row, 6, adjust=lambda ids, s: banning(s, ids[5:6])) for row in PROMPTS]
    assert expected != [oracle.greedy(model, row, 6) for row in PROMPTS]
    assert continued(model, PROMPTS, logits_processor=[no_first_token_again]).new_tokens.tolist() == expected


@pytest.mark.skipif(released(before="4.15"), reason="refused, as other options that the release lacks")
def test_stopping_criteria_stop_single_rows_or_all():
    model = tiny.build("gpt2")
    expected = [oracle.greedy(model, row, 6) for row in PROMPTS]
    counter = oracle.TokenCounter(model)
    by_row = continued(model, PROMPTS, stopping_criteria=[lambda ids, _: ids.shape[1] >= torch.tensor([7, 9, 6])])
    assert counter.columns == 8
    assert real_rows(by_row) == [expected[0][:2], expected[1][:4], expected[2][:1]]
    for_all = continued(model, PROMPTS, stopping_criteria=[lambda ids, _: ids.shape[1] == 8])
    assert real_rows(for_all) == [row[:3] for row in expected]


@needs_hub
def test_stop_strings():
    model, tokenizer = compat.load_model("distilbert/distilgpt2"), compat.load_tokenizer("distilbert/distilgpt2")
    inputs = compat.encode(tokenizer, "The ferry left")
    expected = oracle.greedy(model, inputs["input_ids"][0], 3)
    options = {"stop_strings": [tokenizer.decode(expected[2:]).strip()], "tokenizer": tokenizer}
    if released("4.41"):
        assert compat.generate(model, inputs, **options).new_tokens.tolist() == [expected]
    else:
        with pytest.raises(compat.UnsupportedError, match=r"stop_strings needs transformers 4\.41"):
            compat.generate(model, inputs, **options)


def test_options_that_ask_for_nothing_are_accepted_everywhere():
    model = tiny.build("gpt2")
    nothing = {"stop_strings": [], "stopping_criteria": [], "logits_processor": [], "typical_p": 1.0, "min_p": None}
    assert continued(model, PROMPTS[:1], **nothing).new_tokens.tolist() == [oracle.greedy(model, PROMPTS[0], 6)]


@pytest.mark.parametrize("family", tiny.DECODERS)
def test_inputs_embeds(family):
    model, (ids, mask, rows) = tiny.build(family), padded("right")
    inputs = {"inputs_embeds": model.get_input_embeddings()(ids), "attention_mask": mask}
    output = compat.generate(model, inputs, max_new_tokens=6, eos_token_id=None)
    assert output.sequences.tolist() == output.new_tokens.tolist() == [oracle.greedy(model, row, 6) for row in rows]


@pytest.mark.parametrize("family", tiny.present("llama") or ["gpt2"])
def test_a_static_cache(family):
    model, (ids, mask, rows) = tiny.build(family), padded("right")
    if released(before="4.38"):
        with pytest.raises(compat.UnsupportedError, match=r"4\.38"):
            continued(model, ids, mask, cache_implementation="static")
        return
    attributes, kinds = set(vars(model)), set()

    def note(attention, args, keywords):  # to 4.40 the cache is kept on the module
        kinds.update(type(item).__name__ for item in (*keywords.values(), getattr(attention, "past_key_value", None)))

    model.model.layers[0].self_attn.register_forward_pre_hook(note, with_kwargs=True)
    output = continued(model, ids, mask, cache=continued(model, ids, mask).cache, cache_implementation="static")
    assert output.new_tokens.tolist() == [oracle.greedy(model, row, 6) for row in rows]
    assert "StaticCache" in kinds
    assert set(vars(model)) == attributes
    more = continued(model, output.sequences, output.attention_mask, cache=output.cache)
    assert more.new_tokens.tolist() == [oracle.greedy(model, row, 12)[6:] for row in rows]


@pytest.mark.skipif(released(before="4.2"), reason="generate returns a bare tensor")
@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_scores_and_attentions_are_in_the_native_output(family):
    model = tiny.build(family)
    output = continued(model, PROMPTS, output_scores=True)
    oracle.assert_close(torch.stack(output.native.scores, 1), oracle.logits(model, output.sequences)[:, 4:-1])
    watched = continued(model, PROMPTS[:, :1], output_attentions=True)
    assert watched.new_tokens.tolist() == [oracle.greedy(model, [tiny.START], 6)] * 3
    steps = watched.native.decoder_attentions if family == "t5" else watched.native.attentions
    assert [step[0].shape[-1] for step in steps] == [1, 2, 3, 4, 5, 6]


@pytest.mark.skipif(released(before="4.3"), reason="refused, as other options that the release lacks")
def test_no_repeats_of_the_source():
    model, source = tiny.build("bart"), torch.arange(4, 42)[None]
    expected = oracle.greedy(model, [tiny.START], 6, source, adjust=lambda _, s: banning(s, source[0].tolist()))
    assert expected != oracle.greedy(model, [tiny.START], 6, source)
    output = compat.generate(model, source, max_new_tokens=6, eos_token_id=None, encoder_no_repeat_ngram_size=1)
    assert output.new_tokens.tolist() == [expected]


@pytest.mark.skipif(released(before="4.26"), reason="this release has no generation config")
def test_a_generation_config_is_read_and_left_alone():
    model, config = tiny.build("gpt2"), transformers.GenerationConfig(max_new_tokens=3, repetition_penalty=4.0)
    settings = copy.deepcopy((vars(config), vars(model.generation_config)))
    output = compat.generate(model, PROMPTS[:1], generation_config=config, eos_token_id=None)
    assert output.new_tokens.tolist() == [oracle.greedy(model, PROMPTS[0], 3, adjust=penalized)]
    assert (vars(config), vars(model.generation_config)) == settings


@pytest.mark.skipif(released(before="4.26"), reason="this release has no generation config")
def test_a_generation_config_can_switch_the_models_sampling_off():
    model, config = tiny.build("gpt2"), transformers.GenerationConfig(do_sample=False)
    set_default(model, do_sample=True, temperature=50.0)
    output = continued(model, PROMPTS[:1], generation_config=config)
    assert output.new_tokens.tolist() == [oracle.greedy(model, PROMPTS[0], 6)]


@pytest.mark.parametrize("family", tiny.SEQ2SEQ)
def test_a_source_that_is_already_encoded(family):
    model = tiny.build(family)
    encoded = model.get_encoder()(oracle.SOURCE)
    output = compat.generate(model, encoder_outputs=encoded, max_new_tokens=6, eos_token_id=None)
    assert output.new_tokens.tolist() == [oracle.greedy(model, [tiny.START], 6)]


def test_a_streamer_and_a_prefill_in_chunks():
    model, received, (ids, mask, rows), widths = tiny.build("gpt2"), [], padded("left"), []
    streamer = types.SimpleNamespace(put=received.append, end=lambda: received.append(None))
    model.register_forward_hook(lambda _, args, output: widths.append(1))
    continued(model, ids, mask, streamer=streamer, prefill_chunk_size=2)
    assert len(widths) >= 3 + 5
    assert torch.equal(received[0], ids)
    assert torch.stack(received[1:-1], 1).tolist() == [oracle.greedy(model, row, 6) for row in rows]
    assert received[-1] is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_new_token": 3}, "Did you mean 'max_new_tokens'"),
        ({"max_new_tokens": 0}, "at least 1"),
        ({"max_new_tokens": None, "max_length": 5}, "already has 5"),
        ({"num_return_sequences": 2}, "do_sample"),
        ({"past_key_values": ()}, "cache="),
        ({"labels": PROMPTS}, "labels"),
        ({"mask": tiny.mask("11111", "00000", "11111")}, "no real token"),
        ({"max_new_tokens": 50}, "position table"),
    ],
)
def test_wrong_input(options, cause):
    with pytest.raises(compat.InputError, match=cause):
        continued(tiny.build("gpt2"), PROMPTS, **options)


def test_an_encoder_cannot_generate():
    with pytest.raises(compat.UnsupportedError, match="cannot generate"):
        compat.generate(tiny.build("bert"), PROMPTS)
