"""A tiny tokenizer whose ids fit the tiny models."""

from __future__ import annotations

import json
import string
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import transformers

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# In the order of their ids: the models take 1 for padding, 2 for the start and 3 for the end.
_SPECIAL = {"unk_token": "<unk>", "pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
# GPT-2's tokenizer writes a space as Ġ and a line break as Ċ.
_CHARACTERS = "ĠĊ" + string.ascii_lowercase + string.digits + ".,:;!?'\"-()"
_MERGES = ("t h", "th e", "Ġ the", "e r", "i n", "a n", "o n", "Ġ a")
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message['role'] + ': ' + message['content'] + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'assistant:' }}{% endif %}"
)


def tiny_tokenizer() -> PreTrainedTokenizerBase:
    """Build a GPT-2 tokenizer for lower-case letters, digits and common punctuation. Any other byte is `<unk>`.

    Returns:
        A tokenizer whose ids fit the tiny models. It has a chat template, which transformers can apply from 4.34.
    """
    tokens = [*_SPECIAL.values(), *_CHARACTERS, *(merge.replace(" ", "") for merge in _MERGES)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
        Path(folder, "merges.txt").write_text("\n".join(["#version: 0.2", *_MERGES, ""]), encoding="utf-8")
        tokenizer = transformers.GPT2Tokenizer.from_pretrained(folder, **_SPECIAL)
    backend = getattr(tokenizer, "_tokenizer", None)
    if backend is not None:  # from 5.0, where it would drop the bytes that it does not know
        backend.model.unk_token = _SPECIAL["unk_token"]
    tokenizer.chat_template = CHAT_TEMPLATE
    return tokenizer
