"""encode_chat and compat.torch.index: a mapping is a mapping on every release."""

import warnings

import numpy
import pytest
import tiny
import torch
import transformers

import compat
from compat import InputError

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m['role'] }}: "
    "{% if m['content'] is string %}{{ m['content'] }}{% else %}<mask>{{ m['content'][1]['text'] }}{% endif %}"
    ";{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
SHORT, LONG = [{"role": "user", "content": "Hi"}], [{"role": "user", "content": "When does the ferry leave?"}]
needs_templates = pytest.mark.skipif(tiny.released(before="4.34"), reason="this release has no chat templates")


@pytest.fixture
def tokenizer():
    """It adds a BOS to any text, as the template does."""
    tokenizer = compat.load_tokenizer("facebook/bart-large-cnn")
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def ids_of(tokenizer, text):
    return [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]


def test_the_result_can_be_indexed_by_name_or_is_refused(tokenizer):
    if tiny.released(before="4.34"):
        with pytest.raises(compat.UnsupportedError, match=r"4\.34"):
            compat.encode_chat(tokenizer, SHORT)
        return
    inputs = compat.encode_chat(tokenizer, SHORT, add_generation_prompt=True, return_tensors="pt").to("cpu")
    assert inputs["input_ids"].tolist() == [ids_of(tokenizer, "user: Hi;assistant:")]
    assert set(inputs) == {"input_ids", "attention_mask"}


@needs_templates
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_of_conversations(tokenizer, side):
    inputs = compat.encode_chat(tokenizer, [SHORT, LONG], padding_side=side)
    rows = [row[mask == 1].tolist() for row, mask in zip(inputs["input_ids"], inputs["attention_mask"])]
    assert rows == [ids_of(tokenizer, "user: Hi;"), ids_of(tokenizer, "user: When does the ferry leave?;")]
    assert inputs["attention_mask"][0, 0] == (side == "right")


@needs_templates
def test_wrong_input(tokenizer):
    with pytest.raises(InputError, match="Did you mean 'add_generation_prompt'"):
        compat.encode_chat(tokenizer, SHORT, add_generaton_prompt=True)
    with pytest.raises(InputError, match="list of dicts"):
        compat.encode_chat(tokenizer, "Hi")
    tokenizer.chat_template = None
    with pytest.raises(InputError, match="no chat template"):
        compat.encode_chat(tokenizer, SHORT)
    assert compat.encode_chat(tokenizer, SHORT, chat_template="Hi")["input_ids"].shape == (1, 1)


@pytest.mark.skipif(tiny.released(before="4.46"), reason="processors do not expand their image token yet")
def test_a_processor(tokenizer):
    from PIL import Image

    images = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    processor = transformers.LlavaProcessor(
        images, tokenizer, patch_size=4, image_token="<mask>", chat_template=TEMPLATE
    )
    tokenizer.chat_template = None
    assert compat.encode_chat(processor, SHORT)["input_ids"].tolist() == [ids_of(tokenizer, "user: Hi;")]
    picture = {"type": "image", "image": Image.new("RGB", (8, 8))}
    chats = [[{"role": "user", "content": [picture, {"type": "text", "text": text}]}] for text in ("Hi", "Who is it?")]
    if tiny.released(before="4.49"):
        with pytest.raises(compat.UnsupportedError, match=r"4\.49"):
            compat.encode_chat(processor, chats[0])
        return
    inputs = compat.encode_chat(processor, chats)
    assert inputs["pixel_values"].shape == (2, 3, 8, 8)
    assert (inputs["input_ids"] == tokenizer.bos_token_id).sum(1).tolist() == [1, 1]
    assert inputs["attention_mask"][:, -1].tolist() == [0, 1]
    assert (inputs["input_ids"] == tokenizer.mask_token_id).sum(1).tolist() == [4, 4]


GRID = numpy.arange(24).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("key", "meaning"),
    [
        ([1, 0], ([1, 0],)),
        ([0, 1] * 20, ([0, 1] * 20,)),
        ([True, False], ([True, False],)),
        ([numpy.int64(1)], ([1],)),
        ([], ([],)),
        ([slice(None), 0], (slice(None), 0)),
        ([None, 1], (None, 1)),
        ([..., 2], (..., 2)),
        ([[0, 1], [1, 2]], ([0, 1], [1, 2])),
        ([torch.tensor([1]), torch.tensor([2]).int()], ([1], [2])),
        ([None] * 29 + [slice(None)] * 3, (None,) * 29),
        ((0, [1, 2]), (0, [1, 2])),
        (1, 1),
    ],
)
def test_index(key, meaning):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert compat.torch.index(torch.from_numpy(GRID), key).tolist() == GRID[meaning].tolist()


def test_index_by_a_string_says_what_went_wrong():
    with pytest.raises(InputError, match=r"'input_ids'.*tensor.*where a mapping was expected"):
        compat.torch.index(torch.zeros(1, 3), "input_ids")
