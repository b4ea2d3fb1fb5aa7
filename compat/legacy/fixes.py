"""The fixes: what each does, whether this installation needs it, and which ones have been used."""

from __future__ import annotations

from functools import lru_cache
from importlib import import_module
from typing import Any, Callable, Iterable, NamedTuple

import transformers

from .._probes.features import features
from ..changes.keywords import old_spellings
from ..changes.records import CHANGES
from ..errors import InputError, suggestion


class Fix(NamedTuple):
    """One way in which old code is made to work.

    Attributes:
        id: Its name in `only` and `skip`.
        change: The ID of the record of the upstream change that it undoes.
        what: What it does, in a sentence.
    """

    id: str
    change: str
    what: str
    probe: Callable[[], object]

    @property
    def needed(self) -> bool:
        """Whether this installation calls for it."""
        return _is_needed(self.id)

    @property
    def replacement(self) -> str:
        """What ported code uses in its place."""
        return CHANGES[self.change].use


def _found(path: str) -> Any:
    """`module:attribute.attribute` of transformers, or None."""
    module, _, attributes = path.rpartition(":")
    try:
        found: Any = import_module(f"transformers.{module}".rstrip("."))
    except ModuleNotFoundError:
        return None
    for name in attributes.split("."):
        found = getattr(found, name, None)
    return found


def _has(path: str) -> Callable[[], bool]:
    return lambda: _found(path) is not None


def _lacks(path: str) -> Callable[[], bool]:
    return lambda: _found(path) is None


def _window_is_wider() -> bool:
    import torch

    make = _found("modeling_attn_mask_utils:AttentionMaskConverter._make_causal_mask")
    return bool(make and (make((1, 4), torch.float32, "cpu", 0, 2)[0, 0, -1] == 0).sum() == 3)


def _always() -> bool:
    """For a fix that looks at each call or import, and acts only if that one needs it."""
    return True


_IS_5 = _has("configuration_utils:PreTrainedConfig")
_FIXES = (
    Fix("imports", "utils-removed", "Supplies names and modules that moved or were removed.", _always),
    # Model code.
    Fix(
        "config-defaults",
        "config-base-defaults",
        "Gives a config the attributes that every one had.",
        lambda: not hasattr(transformers.PretrainedConfig(), "is_decoder"),
    ),
    Fix(
        "rope",
        "rope-parameters",
        "Keeps `rope_scaling`, `rope_theta` and the table of RoPE functions as they were.",
        _has("PretrainedConfig.convert_rope_params_to_dict"),
    ),
    Fix(
        "buffers",
        "meta-buffers",
        "Keeps what `__init__` computes through loading.",
        _has("PreTrainedModel.get_init_context"),
    ),
    Fix(
        "loaded-weights",
        "init-overwrites",
        "Keeps `_init_weights` from the weights that were loaded.",
        _has("PreTrainedModel.initialize_weights"),
    ),
    Fix(
        "tied-weights",
        "tied-weights-dict",
        "Ties the head and whatever `__init__` shares, and calls `post_init`.",
        # From 4.40 saving refuses shared weights that are not declared, and from 4.51 loading unties them.
        lambda: _found("modeling_utils:_find_identical") or _found("PreTrainedModel._initialize_missing_keys"),
    ),
    Fix(
        "attention",
        "attention-hooks",
        "Lets the code choose its attention, and gives it the old functions.",
        _lacks("PreTrainedModel._check_and_enable_sdpa"),
    ),
    Fix(
        "model-methods",
        "model-helpers",
        "Puts back `get_head_mask`, `get_extended_attention_mask` and similar methods.",
        _lacks("PreTrainedModel.get_head_mask"),
    ),
    Fix(
        "cache-api",
        "cache-seen-tokens",
        "Gives cache objects their old methods, or the code its tuples.",
        lambda: (
            _has("DynamicCache")()
            and not all(_has(f"DynamicCache.{name}")() for name in ("get_max_length", "get_usable_length"))
        ),
    ),
    Fix("hybrid-cache", "cache-classes", "Rebuilds the fixed-size `HybridCache`.", _has("cache_utils:DynamicLayer")),
    Fix(
        "mask-builders",
        "mask-builder-embeds",
        "Lets the mask builders take their old arguments.",
        _has("masking_utils:create_causal_mask"),
    ),
    Fix(
        "mask-window",
        "mask-helper-window",
        "Narrows the mask helpers' sliding window to what it was.",
        _window_is_wider,
    ),
    Fix(
        "captured-outputs",
        "captured-outputs",
        "Has `check_model_inputs` collect hidden states and attentions.",
        _has("utils.output_capturing:capture_outputs"),
    ),
    Fix(
        "generate",
        "generation-mixin",
        "Gives the code `generate`, and its hooks the old arguments.",
        _lacks("PreTrainedModel.generate"),
    ),
    Fix(
        "cache-keyword",
        "cache-keyword",
        "Hands `forward` its cache under the name that it has for it.",
        lambda: features.cache_keyword == "cache",
    ),
    # Model code and scripts.
    Fix("default-dtype", "default-dtype", "Loads as float32 unless told otherwise.", _IS_5),
    # Scripts.
    Fix(
        "past-keyword",
        "past-keyword",
        "Takes `past=`, and the old spellings of `labels=`.",
        lambda: features.cache_keyword not in old_spellings("past-keyword"),
    ),
    Fix(
        "tuple-outputs",
        "named-outputs",
        "Has models return tuples.",
        lambda: getattr(transformers.PretrainedConfig(), "return_dict", False),
    ),
    Fix(
        "tuple-caches",
        "gpt2-cache-object",
        "Takes caches as tuples or stacked tensors, and returns them so.",
        lambda: features.cache_layout != "stacked",
    ),
    Fix(
        "cache-position",
        "generate-cache-position",
        "Takes `generate(cache_position=...)`.",
        lambda: not features.generate_accepts_cache_position,
    ),
    Fix("config-generation", "generation-settings-on-config", "Reads generation settings from `model.config`.", _IS_5),
    Fix(
        "encode-plus",
        "encode-plus",
        "Puts back `encode_plus` and `batch_encode_plus`.",
        _lacks("PreTrainedTokenizerBase.batch_encode_plus"),
    ),
    Fix(
        "tokenizer-options",
        "pad-to-max-length",
        "Takes `pad_to_max_length` and other options of 2.x, with its defaults.",
        _has("PreTrainedTokenizerBase"),
    ),
    Fix("decode", "clean-up-spaces", "Decodes with the old defaults.", _has("PreTrainedTokenizerBase")),
    Fix(
        "chat-tensor",
        "chat-template-dict",
        "Has `apply_chat_template` give the ids alone.",
        lambda: features.chat_template_returns_dict,
    ),
    Fix(
        "old-arguments",
        "eval-strategy",
        "Takes the old arguments of `Trainer`, `TrainingArguments` and `from_pretrained`.",
        _always,
    ),
)
FIXES = {fix.id: fix for fix in _FIXES}
_used: dict[str, None] = {}


@lru_cache(maxsize=None)
def _is_needed(fix: str) -> bool:
    return bool(FIXES[fix].probe())


def fixes() -> list[Fix]:
    """List every fix.

    Returns:
        The fixes, whether or not they are `needed` here.
    """
    return list(_FIXES)


def used() -> list[Fix]:
    """List the fixes that have acted so far in this process.

    Returns:
        The fixes, in the order of their first use.
    """
    return [FIXES[fix] for fix in _used]


def mark_used(fix: str) -> None:
    _used[fix] = None


def selected(only: Iterable[str] | str | None, skip: Iterable[str] | str) -> frozenset[str]:
    wanted, unwanted = (
        [names] if isinstance(names, str) else list(names) for names in (FIXES if only is None else only, skip)
    )
    for name in (*wanted, *unwanted):
        if name not in FIXES:
            raise InputError(f"There is no fix {name!r}. {suggestion(name, FIXES)}")
    return frozenset(wanted).difference(unwanted)
