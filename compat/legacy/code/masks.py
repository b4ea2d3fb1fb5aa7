"""Mask builders and helpers with their old arguments and their old window."""

from __future__ import annotations

import inspect
import sys
from functools import wraps
from typing import Callable

from ..._keywords.call import call
from ...changes.keywords import old_spellings
from ...errors import UnsupportedError
from ..external_code import ExternalCode, saved_by
from ..fixes import mark_used

_OLD_EMBEDS = old_spellings("mask-builder-embeds")[0]
_OLD_ORDER = ("config", _OLD_EMBEDS, "attention_mask", "cache_position", "past_key_values", "position_ids")


def old_builder(builder: Callable[..., object], code: ExternalCode) -> Callable[..., object]:
    is_causal = "bidirectional" not in builder.__name__

    @wraps(builder)
    def build(*args: object, **kwargs: object) -> object:
        if is_causal and "cache_position" in code.source.words:
            args, kwargs = args[len(_OLD_ORDER) :], {**dict(zip(_OLD_ORDER, args)), **kwargs}
        if kwargs.keys() & {_OLD_EMBEDS, "cache_position"}:
            mark_used("mask-builders")
        return call(builder, *args, **kwargs)

    return build


def with_old_window(helper: Callable[..., object], code: ExternalCode) -> Callable[..., object]:
    signature = inspect.signature(helper)

    @wraps(helper)
    def prepare(*args: object, **kwargs: object) -> object:
        given = signature.bind(*args, **kwargs).arguments
        window = given.get("sliding_window")
        if window is None or given["input_shape"][-1] + given["past_key_values_length"] <= window:
            return helper(**given)
        config = getattr(sys._getframe(1).f_locals.get("self"), "config", None)
        # A checkpoint that 5.x has saved again says nothing of the code that came with it.
        saver = saved_by(config)
        is_older = code.target.predates("mask-helper-window", saver if str(saver).startswith("4.") else None)
        if is_older is None:
            raise UnsupportedError(
                "This code's sliding window is one token wider from transformers 4.39, and neither the code nor its "
                "config shows which it was written for. Say so, as in written_for='4.36'."
            )
        if is_older:
            mark_used("mask-window")
        return helper(**{**given, "sliding_window": window - is_older})

    return prepare
