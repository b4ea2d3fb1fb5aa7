"""`encode_chat`. Upstream's `apply_chat_template` gives a list or a tensor to 4.57, and a mapping from 5.0."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, Mapping, Sequence

from torch import Tensor

from .._inputs import Inputs
from .._probes.versions import versions
from ..errors import InputError, UnsupportedError, suggestion
from .encoding import padded

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase, ProcessorMixin

Conversation = Sequence[Mapping[str, Any]]

_MEDIA = ("image", "image_url", "video", "audio")
_FIXED = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}


def encode_chat(
    tokenizer: PreTrainedTokenizerBase | ProcessorMixin,
    messages: Conversation | Sequence[Conversation],
    *,
    padding: bool | str | None = None,
    padding_side: str = "right",
    **options: Any,
) -> Inputs:
    """Turn a conversation into ids by its chat template. No special token is added to those that the template writes.

    Args:
        tokenizer: A tokenizer, or a processor if the messages hold images, video or audio.
        messages: A list of dicts with "role" and "content", or a list of such lists.
        padding: As for `encode`.
        padding_side: As for `encode`.
        **options: Keywords of `apply_chat_template`, such as `add_generation_prompt`, or variables of the template.

    Returns:
        What `encode` gives, with the tensors of any media.

    Raises:
        InputError: There is no template, the messages are malformed, or nothing reads a keyword.
        UnsupportedError: The release is before 4.34, or for media before 4.49.
    """
    text_tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    if not hasattr(text_tokenizer, "apply_chat_template"):
        raise UnsupportedError(f"Chat templates need transformers 4.34 or later, and this is {versions}.")
    for name, value in _FIXED.items():
        if options.pop(name, value) != value:
            raise InputError(f"compat.encode_chat returns a dict of torch tensors, so {name} can only be {value!r}.")
    # To 4.43, upstream would quietly fall back on a template that the model never saw.
    own = getattr(tokenizer, "chat_template", None) or text_tokenizer.chat_template
    template = options.pop("chat_template", None) or own
    if not template:
        raise InputError(f"This {type(tokenizer).__name__} has no chat template. Pass chat_template=.")
    _check_options(options, [tokenizer, text_tokenizer], f"{template}{own}")
    if template is not text_tokenizer.chat_template:
        options["chat_template"] = template.get("default") if isinstance(template, dict) else template

    conversations = _as_batch(messages)
    if any(_has_media(conversation) for conversation in conversations):
        rows, media = _with_media(tokenizer, conversations, options)
    else:
        rows, media = _text_only(text_tokenizer, conversations, options), {}
    result = padded(text_tokenizer, rows, padding, padding_side, options.get("max_length"))
    result.update(media)
    return result


def _as_batch(messages: Sequence[Any]) -> list[Any]:
    is_batch = isinstance(messages, (list, tuple)) and len(messages) > 0 and isinstance(messages[0], (list, tuple))
    conversations = list(messages) if is_batch else [messages]
    for conversation in conversations:
        is_list = isinstance(conversation, (list, tuple)) and len(conversation) > 0
        if not is_list or not all(isinstance(message, Mapping) and "role" in message for message in conversation):
            raise InputError("messages must be a list of dicts with 'role' and 'content', or a list of such lists.")
    return conversations


def _has_media(conversation: Conversation) -> bool:
    parts = [
        part for message in conversation if isinstance(message.get("content"), list) for part in message["content"]
    ]
    return any(isinstance(part, Mapping) and part.get("type") in _MEDIA for part in parts)


def _text_only(
    tokenizer: PreTrainedTokenizerBase, conversations: list[Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """The tokenizer's own call adds no special tokens to those that the template writes."""
    wants_masks = bool(options.get("return_assistant_tokens_mask"))

    def applied(messages: list[Any]) -> dict[str, Any]:
        as_dict = {"return_dict": True} if wants_masks else {}
        result = tokenizer.apply_chat_template(messages, tokenize=True, **as_dict, **options)
        if not isinstance(result, Mapping):
            return {"input_ids": result}
        return {name: result[name] for name in ("input_ids", "assistant_masks") if name in result}

    if conversations[1:] and not wants_masks and _takes_batches(tokenizer, conversations[0]):
        return applied([list(conversation) for conversation in conversations])  # which is tokenized on every core
    each = [applied(list(conversation)) for conversation in conversations]
    return {name: [row[name] for row in each] for name in each[0]}


def _takes_batches(tokenizer: PreTrainedTokenizerBase, conversation: Conversation) -> bool:
    """Upstream's own method does from 4.40."""
    apply = tokenizer.apply_chat_template
    is_upstream = apply.__module__ == "transformers.tokenization_utils_base"
    return is_upstream and isinstance(apply([list(conversation)], chat_template="x", tokenize=False), list)


def _with_media(
    processor: ProcessorMixin, conversations: list[Any], options: Mapping[str, Any]
) -> tuple[dict[str, Any], Any]:
    if not hasattr(processor, "tokenizer"):
        raise InputError("The messages hold images, video or audio, so they need the model's processor.")
    batch: dict[str, Any] = {"padding": True} if len(conversations) > 1 else {}
    if batch and "processor_kwargs" in inspect.signature(processor.apply_chat_template).parameters:
        batch = {"processor_kwargs": batch}
    given = conversations if len(conversations) > 1 else conversations[0]
    result = dict(processor.apply_chat_template(given, **_FIXED, **batch, **options))
    ids = result["input_ids"]
    real = result.pop("attention_mask") == 1
    for row, kept in zip(ids, real):
        # Some processors add a BOS of their own before the template's.
        if row[kept][:2].tolist() == [processor.tokenizer.bos_token_id] * 2:
            kept[kept.long().argmax()] = False
    per_token = [name for name, item in result.items() if isinstance(item, Tensor) and item.shape == ids.shape]
    if len(per_token) == len(result):  # the media were left out
        raise UnsupportedError(f"Media in a chat need transformers 4.49 or later, and this is {versions}.")
    return {name: [row[kept].tolist() for row, kept in zip(result.pop(name), real)] for name in per_token}, result


def _check_options(options: Mapping[str, Any], owners: list[Any], template: str) -> None:
    """Upstream hands any keyword to the template, which ignores those that it does not use."""
    methods = [owner.apply_chat_template for owner in owners if hasattr(owner, "apply_chat_template")]
    known = {name for method in methods for name in inspect.signature(method).parameters} if options else set()
    for name in options:
        if name not in known and name not in template:
            raise InputError(
                f"Neither the template nor apply_chat_template takes {name!r} here. {suggestion(name, known)}"
            )
