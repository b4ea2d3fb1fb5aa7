"""Calls of models: `from_pretrained`, `forward` and `generate`."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Callable

import torch
import transformers

from ..._cache.kvcache import KVCache
from ..._execution.outputs import cache_field
from ..._execution.route import CACHE_KEYWORDS
from ..._layers.native_caches import cache_length
from ..._model.configs import first_of
from ..._probes.loader import loader
from ...changes.keywords import old_spellings, spellings
from ...errors import UnsupportedError
from ..code.calling import FIRST_CACHE_KEYWORD, own_keyword, parameters
from ..external_code import ExternalCode, Settings, is_library
from ..fixes import mark_used
from ..patching import Patches, subclasses
from .callers import caller

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from transformers.utils import ModelOutput

# The record, or else the release, at which each family stopped returning tuples. Those not listed follow Llama.
_LAST_WITH_TUPLES = {
    **dict.fromkeys(
        ("gpt2", "gpt_bigcode", "bart", "marian", "mbart", "pegasus", "bert", "roberta"), "gpt2-cache-object"
    ),
    **dict.fromkeys(("t5", "mt5", "bloom", "falcon", "gptj", "gpt_neo", "codegen", "opt"), "4.54"),
}


def patch_models(patches: Patches, settings: Settings) -> None:
    def patch_forward(cls: type) -> None:
        if cls.__module__.startswith("transformers."):
            patches.around(cls, "forward", partial(_forward, settings))

    for cls in subclasses(transformers.PreTrainedModel):
        patch_forward(cls)
    patches.on_subclass(transformers.PreTrainedModel, patch_forward)
    owner = next(cls for cls in transformers.GPT2LMHeadModel.__mro__ if "generate" in vars(cls))
    patches.around(owner, "generate", partial(_generate, settings))
    auto = next(cls for cls in transformers.AutoModel.__mro__ if "from_pretrained" in vars(cls))
    for owner in (transformers.PreTrainedModel, auto):
        patches.around(owner, "from_pretrained", partial(_from_pretrained, settings))


def _from_pretrained(
    settings: Settings, plain: Callable[..., Any], cls: type, *args: object, **kwargs: object
) -> object:
    script = caller(settings)
    if script is None:
        return plain(cls, *args, **kwargs)
    for old in kwargs.keys() & old_spellings("auth-token-keyword"):
        if loader().token_keyword != old and "old-arguments" in script.fixes:
            mark_used("old-arguments")
            kwargs[loader().token_keyword] = kwargs.pop(old)
    if first_of(kwargs, spellings("dtype")) is None and script.needs("default-dtype"):
        kwargs["dtype"] = torch.float32
    # Before 4.36 attention was eager, which alone can give its weights.
    if (
        kwargs.get("output_attentions")
        and hasattr(transformers, "DynamicCache")
        and script.needs("old-arguments", change="4.36")
    ):
        kwargs.setdefault("attn_implementation", "eager")
    return plain(cls, *args, **kwargs)


def _forward(
    settings: Settings, plain: Callable[..., Any], model: PreTrainedModel, *args: Any, **kwargs: Any
) -> object:
    script = caller(settings)
    if script is None:
        return plain(model, *args, **kwargs)
    names = list(parameters(plain))[1:]
    keyword = own_keyword(plain, "")
    if keyword in names[: len(args)]:
        args, kwargs = (), {**dict(zip(names, args)), **kwargs}
    if "past-keyword" in script.fixes:
        for old, new in ((FIRST_CACHE_KEYWORD, keyword), *((old, "labels") for old in old_spellings("labels-keyword"))):
            if old in kwargs and old not in names and new:
                mark_used("past-keyword")
                kwargs[new] = kwargs.pop(old)
    had_object = _take_cache(kwargs, keyword, model, script)
    if kwargs.get(keyword) is not None and model.config.model_type == "gpt2" and _keeps_last_token(script):
        args = tuple(ids[:, -1:] for ids in args[:1]) + args[1:]
        kwargs.update(
            {name: kwargs[name][:, -1:] for name in ("input_ids", "token_type_ids") if kwargs.get(name) is not None}
        )
    wants_tuple = kwargs.get("return_dict") is False or ("return_dict" not in kwargs and script.needs("tuple-outputs"))
    if not hasattr(model.config, "return_dict"):
        return plain(model, *args, **kwargs)
    output = plain(model, *args, **{**kwargs, "return_dict": True}) if wants_tuple else plain(model, *args, **kwargs)
    if hasattr(output, "to_tuple"):
        _give_cache(output, model, script, had_object)
    return output.to_tuple() if wants_tuple and hasattr(output, "to_tuple") else output


def _keeps_last_token(script: ExternalCode) -> bool:
    """As GPT-2 did on 2.9 and 2.10."""
    return script.target.is_stated and not script.target.predates("2.9") and script.needs("tuple-caches", change="2.11")


def _take_cache(kwargs: dict[str, Any], keyword: str, model: PreTrainedModel, script: ExternalCode) -> bool:
    """Tuples become what the model takes. Returns whether the script passed a cache object."""
    name = next((name for name in (keyword, "past_key_values") if kwargs.get(name) is not None), None)
    if name is None or not isinstance(kwargs[name], (tuple, list)):
        return name is not None
    if "tuple-caches" in script.fixes and name != "mems" and is_library(type(model).forward.__module__):
        layers = [tuple(layer) for layer in kwargs[name]]
        if layers and all(part.dim() == 4 for part in layers[0]):  # not the old layouts of Bloom or GPTBigCode
            mark_used("tuple-caches")
            kwargs[name] = KVCache.from_tuples(layers).to_native(model)
    return False


def _give_cache(output: ModelOutput, model: PreTrainedModel, script: ExternalCode, had_object: bool) -> None:
    field, family = cache_field(output), model.config.model_type
    cache = output[field] if field else None
    if field is None or field == "mems" or cache is None:
        return
    is_object = hasattr(cache, "get_seq_length")
    if not had_object and script.needs("tuple-caches", change=_LAST_WITH_TUPLES.get(family, "llama-cache-object")):
        layers = import_module("..code.caches", __package__).as_tuples(cache) if is_object else cache
        is_stacked = family == "gpt2" and script.needs("tuple-caches", change="gpt2-cache-pairs")
        output[field] = tuple(torch.stack(tuple(layer)) for layer in layers) if is_stacked else layers
    elif is_object and script.needs("cache-api", change="cache-legacy-converters"):
        import_module("..code.caches", __package__).add_old_methods(cache, None)


def _generate(
    settings: Settings, plain: Callable[..., Any], model: PreTrainedModel, *args: object, **kwargs: object
) -> object:
    script = caller(settings)
    if script is None:
        return plain(model, *args, **kwargs)
    if FIRST_CACHE_KEYWORD in kwargs and "past-keyword" in script.fixes:
        mark_used("past-keyword")
        kwargs["past_key_values"] = kwargs.pop(FIRST_CACHE_KEYWORD)
    had_object = _take_cache(kwargs, "past_key_values", model, script)
    if (
        kwargs.get("cache_position") is not None
        and "cache-position" in script.fixes
        and hasattr(transformers, "StaticCache")
    ):
        mark_used("cache-position")
        _resume(args[0] if args else kwargs.get("input_ids", kwargs.get("inputs")), kwargs)
    with Patches() as moved:
        on_config = model.config._get_generation_parameters() if "config-generation" in script.fixes else {}
        for name, value in on_config.items():
            mark_used("config-generation")
            kwargs.setdefault(name, value)
        if on_config:
            moved.set(model.config, "_get_generation_parameters", dict)
        output = plain(model, *args, **kwargs)
    if hasattr(output, "to_tuple"):
        _give_cache(output, model, script, had_object)
    return output


def _resume(ids: Any, kwargs: dict[str, Any]) -> None:
    """Upstream takes the ids for the tail after the cache when the mask is longer, and else for the whole sequence."""
    position = kwargs.pop("cache_position")
    start = cache_length(next((kwargs[name] for name in CACHE_KEYWORDS if kwargs.get(name) is not None), None))
    end = start + len(position)
    if position.tolist() != list(range(start, end)) or ids.shape[1] not in (len(position), end):
        raise UnsupportedError(f"cache_position must name the tokens right after the cache, from {start}.")
    if ids.shape[1] < end and "next_sequence_length" not in parameters(
        transformers.GenerationMixin.prepare_inputs_for_generation
    ):
        raise UnsupportedError(
            "This release cannot resume from a tail. Pass the whole sequence, or use compat.generate."
        )
    if kwargs.get("attention_mask") is None:
        kwargs["attention_mask"] = ids.new_ones(len(ids), end)
