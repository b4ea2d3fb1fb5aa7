"""encode, decode and as_inputs."""

import numpy
import pytest
import tiny
import torch
from driving import needs_hub

import compat
from compat import InputError

THE, FERRY, LEFT, END = 464, 26450, 1364, 50256
TEXTS = ["The ferry left", "The"]


@pytest.fixture(scope="module")
def gpt2():
    return compat.load_tokenizer("distilbert/distilgpt2")


def as_lists(inputs):
    return {name: tensor.tolist() for name, tensor in inputs.items()}


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, [[THE, FERRY, LEFT], [THE, END, END]]),
        ({"padding": True, "return_tensors": "pt"}, [[THE, FERRY, LEFT], [THE, END, END]]),
        ({"padding_side": "left"}, [[THE, FERRY, LEFT], [END, END, THE]]),
        ({"padding": "max_length", "max_length": 4}, [[THE, FERRY, LEFT, END], [THE, END, END, END]]),
        ({"pad_to_multiple_of": 2}, [[THE, FERRY, LEFT, END], [THE, END, END, END]]),
        ({"truncation": True, "max_length": 2}, [[THE, FERRY], [THE, END]]),
        ({"max_length": 2}, [[THE, FERRY], [THE, END]]),
        ({"truncation": False, "max_length": 2}, [[THE, FERRY, LEFT], [THE, END, END]]),
    ],
)
def test_a_batch_is_padded_without_a_pad_token(gpt2, options, ids):
    mask = [[int(token != END) for token in row] for row in ids]
    assert as_lists(compat.encode(gpt2, TEXTS, **options)) == {"input_ids": ids, "attention_mask": mask}
    assert "pad_token" not in gpt2.special_tokens_map
    assert gpt2.padding_side == "right"


def test_token_types_come_only_where_they_tell_a_pair_apart(gpt2):
    bert = compat.load_tokenizer("google-bert/bert-base-uncased")
    assert (
        set(compat.encode(bert, "one"))
        == set(compat.encode(gpt2, "a", text_pair="b"))
        == {"input_ids", "attention_mask"}
    )
    pairs = compat.encode(bert, ["one", "one"], text_pair=["two", "two three"])
    assert pairs["token_type_ids"].tolist() == [[0, 0, 0, 1, 1, 0], [0, 0, 0, 1, 1, 1]]
    assert compat.encode(bert, "one", add_special_tokens=False)["input_ids"].tolist() == [[2028]]


def test_truncation_leaves_room_for_the_end_token():
    t5 = compat.load_tokenizer("google-t5/t5-small")
    assert compat.encode(t5, "The ferry left", truncation=True, max_length=2)["input_ids"].tolist() == [[37, 1]]


@pytest.mark.parametrize("text", ["It left , didn't it ? Yes .", " two  spaces\n", "naïve 😀", "a <|endoftext|> b"])
def test_decode_undoes_encode(gpt2, text):
    assert compat.decode(gpt2, compat.encode(gpt2, text)["input_ids"][0]) == text


def test_the_shape_of_ids_decides_between_a_string_and_a_list(gpt2):
    for flat in ([THE, FERRY], torch.tensor([THE, FERRY]), numpy.array([THE, FERRY]), list(torch.tensor([THE, FERRY]))):
        assert compat.decode(gpt2, flat) == "The ferry"
    assert compat.decode(gpt2, torch.tensor(THE)) == compat.decode(gpt2, THE) == "The"
    assert compat.decode(gpt2, []) == ""
    after_a_cache = {"input_ids": [[THE, END], [END, END]], "attention_mask": [[0, 1, 1, 0], [1, 1, 0, 0]]}
    assert compat.decode(gpt2, after_a_cache) == ["The", ""]
    assert compat.decode(gpt2, {**after_a_cache, "input_ids": [[], []]}) == ["", ""]
    assert compat.decode(gpt2, [[THE, FERRY, LEFT], [THE]]) == compat.decode(gpt2, compat.encode(gpt2, TEXTS)) == TEXTS
    assert compat.decode(gpt2, torch.tensor([[THE, END]]), skip_special_tokens=True) == ["The"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda tokenizer: compat.encode(tokenizer, "a", add_specal_tokens=False), "Did you mean 'add_special_tokens'"),
        (lambda tokenizer: compat.encode(tokenizer, []), "non-empty"),
        (lambda tokenizer: compat.encode(tokenizer, [1, 2]), "string"),
        (lambda tokenizer: compat.encode(tokenizer, TEXTS, padding=False), "differ in length"),
        (lambda tokenizer: compat.encode(tokenizer, TEXTS, padding_side="up"), "padding_side"),
        (lambda tokenizer: compat.decode(tokenizer, [THE], skip_specal_tokens=True), "skip_special_tokens"),
        (lambda tokenizer: compat.decode(tokenizer, [THE, -100]), "-100"),
        (lambda tokenizer: compat.decode(tokenizer, [0.5]), "integers"),
        (lambda tokenizer: compat.as_inputs({"ids": [1]}), "input_ids"),
        (lambda tokenizer: compat.as_inputs({"input_ids": [1, 2], "attention_mask": [1]}), "attention_mask"),
        (lambda tokenizer: compat.as_inputs([1, [2]]), "list of numbers"),
    ],
)
def test_wrong_input(gpt2, call, cause):
    with pytest.raises(InputError, match=cause):
        call(gpt2)


@pytest.mark.parametrize(
    "inputs",
    [
        [[5, 6], [7]],
        [torch.tensor([5, 6]), torch.tensor([7])],
        {"input_ids": [[5, 6], [7]], "attention_mask": [[1, 1], [1]]},
        {"input_ids": numpy.array([[5, 6], [7, 0]]), "attention_mask": torch.tensor([[True, True], [True, False]])},
    ],
)
def test_as_inputs(inputs):
    result = compat.as_inputs(inputs).to("cpu")
    assert isinstance(result, dict)
    assert as_lists(result) == {"input_ids": [[5, 6], [7, 0]], "attention_mask": [[1, 1], [1, 0]]}
    assert {tensor.dtype for tensor in result.values()} == {torch.int64}


@needs_hub
@pytest.mark.skipif(tiny.released(before="4.22"), reason="tokenizers take no text_target yet")
@pytest.mark.parametrize("options", [{"padding": True}, {"padding": "max_length", "max_length": 16}])
def test_labels_are_padded_by_themselves(options):
    tokenizer = compat.load_tokenizer("facebook/bart-large-cnn")
    sources, targets = ["a long source text of many words", "b"], ["Gone", "Gone with the wind"]
    expected = tokenizer(sources, text_target=targets, **options)
    actual = compat.encode(tokenizer, sources, text_target=targets, **options)
    assert {name: rows.tolist() for name, rows in actual.items()} == dict(expected)
    assert compat.encode(tokenizer, "b", text_target="Gone")["labels"].tolist() == [tokenizer.encode("Gone")]


def test_padding_to_the_tokenizers_own_limit(tiny_tokenizer):
    with pytest.raises(InputError, match="no limit"):
        compat.encode(tiny_tokenizer, "the", padding="max_length")
    setattr(tiny_tokenizer, "model_max_length" if tiny.released("2.9") else "max_len", 30)
    assert compat.encode(tiny_tokenizer, "the", padding="max_length")["attention_mask"].tolist() == [[1] + [0] * 29]
    if tiny.released("4.34"):
        chat = compat.encode_chat(tiny_tokenizer, [{"role": "user", "content": "hi"}], padding="max_length")
        assert chat["input_ids"].shape == (1, 30)
