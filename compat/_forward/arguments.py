"""The arguments of `forward`, checked before anything runs."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING, Callable

import torch
import transformers
from torch import Tensor, nn

from .._execution.route import CACHE_KEYWORDS, Loss
from .._execution.step import IGNORED_LABEL
from .._inputs import Inputs, as_ids, as_tensor
from .._kv.past import EncoderInput, Past
from .._kv.tokens import Tokens, if_padded
from .._model.tracing import is_exporting
from .._probes.profile import Profile
from ..changes.keywords import spellings
from ..errors import InputError, suggestion

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_PER_TOKEN = ("input_ids", "inputs_embeds", "token_type_ids", "mm_token_type_ids", "position_ids")
_ON_EVERY_RELEASE = frozenset(
    {"input_ids", "attention_mask", "labels", "output_hidden_states", "output_attentions", "use_cache"}
    | {"return_dict", "logits_to_keep", "cache_position"}
)
# From 4.54, upstream lists the keywords that its models take through `**kwargs`, such as `num_items_in_batch`.
_SHARED_KEYWORDS = tuple(
    getattr(getattr(getattr(transformers, "utils", None), "TransformersKwargs", None), "__annotations__", ())
)
_OLD_SPELLINGS = {
    **dict.fromkeys(CACHE_KEYWORDS, "the keyword cache="),
    **{old: new for new in ("labels", "logits_to_keep", "use_cache") for old in spellings(new)[1:]},
}


def check_keywords(named: Inputs, model: nn.Module, profile: Profile, also: Callable[[], set[str]] = set) -> None:
    """Most releases silently ignore a keyword that they do not know."""
    parameters = profile.route.signature.parameters
    for name in named:
        if name in _OLD_SPELLINGS:
            raise InputError(f"{name} is how some releases spell it. With compat, use {_OLD_SPELLINGS[name]}.")
        if name not in _ON_EVERY_RELEASE and name not in parameters:
            known = {*_ON_EVERY_RELEASE, *parameters, *getattr(model, "special_peft_forward_args", ())}
            if profile.route.signature.is_open:
                known.update(_SHARED_KEYWORDS)
            if name not in known:
                choices = (known - _OLD_SPELLINGS.keys()) | also() | {"cache"}
                raise InputError(f"{profile.name} takes no keyword {name!r}. {suggestion(name, choices)}")
    if not named.pop("return_dict", True):
        raise InputError("return_dict=False cannot be honoured: compat.forward always returns named outputs.")


def take_fields(named: Inputs, prefix: str, vocabulary: int | None) -> dict[str, Tensor]:
    """Remove and check the inputs that have an entry for each token."""
    fields = {name: named.pop(prefix + name) for name in _PER_TOKEN if prefix + name in named}
    if ("input_ids" in fields) == ("inputs_embeds" in fields):
        raise InputError(f"Pass either {prefix}input_ids or {prefix}inputs_embeds: they are the new tokens.")
    main = fields.get("input_ids")
    if main is None:
        main = fields["inputs_embeds"]
        if not isinstance(main, Tensor) or main.dim() != 3:
            raise InputError(f"{prefix}inputs_embeds must be a tensor of shape [batch, length, hidden size].")
    batch, width = main.shape[:2]
    if not batch or not width:
        raise InputError(f"There are no tokens to run: the input's shape is {list(main.shape)}.")
    for name, field in fields.items():
        if field is not main:
            if field.shape[1] != width or len(field) not in (1, batch):
                raise InputError(f"{prefix}{name} has the shape {list(field.shape)} for [{batch}, {width}] new tokens.")
            fields[name] = field.expand(batch, width)
    if vocabulary is not None and main.dim() == 2:
        _check_range(main, prefix + "input_ids", vocabulary, "vocabulary")
    return fields


def decoder_vocabulary(model: PreTrainedModel, vocabulary: int | None) -> int | None:
    """Marian's decoder may have a vocabulary of its own."""
    return getattr(model.config, "decoder_vocab_size", None) or vocabulary


def check_ids(tokens: Tokens, name: str, vocabulary: int | None) -> None:
    if vocabulary is not None and "input_ids" in tokens.fields:
        _check_range(tokens.fields["input_ids"], name, vocabulary, "vocabulary")


def with_source(past: Past, source: EncoderInput, new: Tokens) -> Past:
    if source.tokens.batch != new.batch:
        raise InputError(f"The source's batch size is {source.tokens.batch}, but the decoder's is {new.batch}.")
    return past._replace(source=source)


def split_mask(mask: Tensor | None, name: str, new: Tokens, past: Past, assumed: bool) -> tuple[Past, Tokens]:
    """Split a mask that covers the new tokens, or the cache and the new tokens, between the two."""
    old = past.tokens
    if old.batch != new.batch:
        advice = f" Use cache.repeat({new.batch // old.batch})." if new.batch % old.batch == 0 else ""
        raise InputError(f"The cache's batch size is {old.batch}, but the new tokens have {new.batch} rows.{advice}")
    if mask is None:
        return past, new
    if len(mask) != new.batch or mask.shape[1] not in (new.width, old.width + new.width):
        with_cache = f", or a width of {old.width + new.width} with the cache" if old.width else ""
        raise InputError(
            f"{name} has the shape {list(mask.shape)}; the new tokens need [{new.batch}, {new.width}]{with_cache}."
        )
    if mask.shape[1] > new.width:
        cached = mask[:, : old.width]
        if assumed:
            past = past._replace(tokens=old._replace(mask=if_padded(cached)))
        elif not torch.equal(cached, old.full_mask(mask.device)):
            raise InputError(
                f"The first {old.width} columns of {name} differ from the mask that the cache was computed with. "
                "Pass the mask of the new tokens alone, or start it with cache.attention_mask."
            )
    return past, new._replace(mask=if_padded(mask[:, -new.width :]))


def take_labels(named: Inputs, profile: Profile) -> Tensor | None:
    if "labels" not in named:
        return None
    if profile.route.signature.spelling("labels") is None:
        raise InputError(f"{profile.name} computes no loss, so it takes no labels.")
    labels = as_tensor(named.pop("labels"), "labels", IGNORED_LABEL)
    return as_ids(labels, "labels") if profile.route.loss else labels


def aligned_labels(labels: Tensor, new: Tokens, profile: Profile, vocabulary: int | None) -> Tensor:
    """The labels on the tokens' device, with those of padding ignored."""
    labels = labels.to(new.device)
    if profile.route.loss and labels.shape != (new.batch, new.width):
        raise InputError(f"labels has the shape {list(labels.shape)}; the new tokens need [{new.batch}, {new.width}].")
    if new.mask is not None and profile.route.per_token is not False and labels.shape == new.mask.shape:
        labels = labels.masked_fill(new.mask == 0, IGNORED_LABEL)
    if profile.route.loss is Loss.NEXT_TOKEN and vocabulary is not None:
        _check_range(labels.masked_fill(labels == IGNORED_LABEL, 0), "labels", vocabulary, "vocabulary")
    return labels.contiguous()


def take_logits_to_keep(named: Inputs) -> int:
    count = named.pop("logits_to_keep", 0)
    if type(count) is not int or count < 0:
        raise InputError(f"logits_to_keep must be a number of last tokens, or 0 for all, not {count!r}.")
    return count


def check_cache_position(named: Inputs, past: Past, new: Tokens) -> None:
    if "cache_position" in named:
        given = as_tensor(named.pop("cache_position"), "cache_position").tolist()
        start = past.tokens.width
        if given != list(range(start, start + new.width)):
            raise InputError(f"cache_position is {given}, but {new.width} new tokens follow a cache of {start}.")


def check_length(old: Tokens, new: Tokens, limit: int | None, name: str) -> None:
    """Past the end of a position table, upstream fails with a bare index error, or on a GPU ends the process."""
    if limit is None:
        return
    if "position_ids" in new.fields:
        _check_range(new.fields["position_ids"], "position_ids", limit, "position table")
    elif old.width + new.width > limit:
        longest = max(map(sum, zip(old.counts(), new.counts())))
        if longest > limit:
            raise InputError(f"A row has {longest} tokens in all, but {name}'s position table holds {limit} positions.")


def _check_range(ids: Tensor, name: str, size: int, table: str) -> None:
    if is_exporting():
        return
    # For a few ids, a list is faster than two reductions.
    values = [*chain(*ids.tolist())] if ids.numel() <= 64 else [int(ids.min()), int(ids.max())]
    if min(values) < 0 or max(values) >= size:
        wrong = min(values) if min(values) < 0 else max(values)
        raise InputError(f"{name} holds {wrong}, but the model's {table} runs from 0 to {size - 1}.")
