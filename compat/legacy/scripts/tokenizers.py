"""Calls of tokenizers."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING, Any, Callable, Iterable

import transformers

from ..external_code import Settings
from ..fixes import mark_used
from ..patching import Patches
from .callers import caller

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_RENAMED = {
    "return_attention_masks": "return_attention_mask",
    "return_special_tokens_masks": "return_special_tokens_mask",
    "return_input_lengths": "return_length",
    "return_lengths": "return_length",
    "is_pretokenized": "is_split_into_words",
    "truncation_strategy": "truncation",
}


def patch_tokenizers(patches: Patches, settings: Settings) -> None:
    base = getattr(transformers, "PreTrainedTokenizerBase", None)
    if base is None:
        return
    if "encode-plus" in settings.fixes:
        patches.set(base, "encode_plus", _encode_plus)
        patches.set(base, "batch_encode_plus", _batch_encode_plus)
    if "tokenizer-options" in settings.fixes:
        for name in (
            "__call__",
            "encode",
            *["encode_plus", "batch_encode_plus"] * ("encode-plus" not in settings.fixes),
        ):
            patches.around(base, name, partial(_encode, settings))
        if not hasattr(base, "max_len"):
            patches.set(base, "max_len", property(lambda tokenizer: tokenizer.model_max_length))
    for name in ("decode", "batch_decode"):
        patches.around(base, name, partial(_decode, settings))
    patches.around(base, "apply_chat_template", partial(_chat, settings))


def _encode_plus(
    tokenizer: PreTrainedTokenizerBase, text: object, text_pair: object = None, *args: object, **kwargs: object
) -> object:
    mark_used("encode-plus")
    return tokenizer(text, text_pair, **dict(zip(("add_special_tokens",), args)), **kwargs)


def _batch_encode_plus(
    tokenizer: PreTrainedTokenizerBase, batch_text_or_text_pairs: Iterable[Any], *args: object, **kwargs: object
) -> object:
    texts = list(batch_text_or_text_pairs)
    in_words = kwargs.get("is_split_into_words") or kwargs.get("is_pretokenized")
    are_pairs = texts and not isinstance(texts[0], str) and not (in_words and isinstance(texts[0][0], str))
    return _encode_plus(tokenizer, *(map(list, zip(*texts)) if are_pairs else (texts, None)), *args, **kwargs)


def _encode(
    settings: Settings, plain: Callable[..., Any], tokenizer: PreTrainedTokenizerBase, *args: object, **kwargs: object
) -> object:
    script = caller(settings)
    if script is None:
        return plain(tokenizer, *args, **kwargs)
    before = dict(kwargs)
    kwargs = {_RENAMED.get(name, name): value for name, value in kwargs.items()}
    if kwargs.pop("pad_to_max_length", False) and not kwargs.get("padding"):
        has_limit = kwargs.get("max_length") is not None
        kwargs.update({"truncation": has_limit, **kwargs, "padding": "max_length" if has_limit else "longest"})
    is_byte_level = tokenizer.convert_tokens_to_string(["Ġ"]) == " "
    if is_byte_level:
        is_2x = script.needs("tokenizer-options", change="3.0")
        tidy = partial(_old_whitespace, tokenizer, is_2x, bool(kwargs.pop("add_prefix_space", False)))
        args = (*map(tidy, args[:2]), *args[2:])
        kwargs.update({name: tidy(kwargs[name]) for name in ("text", "text_pair") if name in kwargs})
        # GPT-2 adds an embedding for these, so a script that passes them on gets other numbers without them.
        if is_2x and "gpt2" in type(tokenizer).__name__.lower() and plain.__name__ != "encode":
            kwargs.setdefault("return_token_type_ids", True)
    if kwargs.keys() != before.keys():
        mark_used("tokenizer-options")
    return plain(tokenizer, *args, **kwargs)


def _old_whitespace(tokenizer: PreTrainedTokenizerBase, is_2x: bool, adds_space: bool, text: object) -> object:
    if isinstance(text, (list, tuple)):
        return type(text)(_old_whitespace(tokenizer, is_2x, adds_space, item) for item in text)
    if not isinstance(text, str):
        return text
    if is_2x:  # which dropped white space at the end, and before a special token
        text = re.sub(rf"\s+(?={'|'.join(map(re.escape, tokenizer.all_special_tokens))}|\Z)", "", text)
    return " " + text if adds_space and text[:1].strip() else text


def _decode(
    settings: Settings, plain: Callable[..., Any], tokenizer: PreTrainedTokenizerBase, *args: Any, **kwargs: Any
) -> object:
    script = caller(settings)
    if script is None or not args:
        return plain(tokenizer, *args, **kwargs)
    ids = args[0].tolist() if hasattr(args[0], "tolist") else args[0]
    is_flat = plain.__name__ == "batch_decode" and len(ids) > 0 and isinstance(ids[0], int)
    if is_flat and script.needs("decode", change="batch-decode-flat"):
        ids = [[token] for token in ids]
    is_unset = len(args) < 3 and "clean_up_tokenization_spaces" not in {*kwargs, *tokenizer.init_kwargs}
    if is_unset and script.needs("decode"):
        # Done here, because 5.x refuses to clean up after a byte-level tokenizer.
        text = plain(tokenizer, ids, *args[1:], **kwargs)
        return list(map(_cleaned, text)) if isinstance(text, list) else _cleaned(text)
    return plain(tokenizer, ids, *args[1:], **kwargs)


def _cleaned(text: str) -> str:
    return re.sub(r" (?=[.?!,]|n't|'m|'s|'ve|'re)", "", text.replace(" ' ", "'"))


def _chat(
    settings: Settings, plain: Callable[..., Any], tokenizer: PreTrainedTokenizerBase, *args: object, **kwargs: object
) -> object:
    script = caller(settings)
    if script is not None and "return_dict" not in kwargs and script.needs("chat-tensor"):
        kwargs["return_dict"] = False
    return plain(tokenizer, *args, **kwargs)
