"""`load_model`."""

from __future__ import annotations

import copy
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Mapping, Union

import torch
import transformers

from .._model import configs
from .._model.fixes import has_setting_beyond_sdpa
from .._probes.loader import loader, takes_weights_in_memory
from .._probes.versions import reads_pickles_safely, versions
from ..changes.keywords import old_spellings
from ..errors import InputError, NotFoundError, UnsupportedError
from ..torch.serialization import refuse_pickle
from . import tasks
from .checkpoint import Checkpoint
from .config import translated
from .load_checks import check_loaded_intact, is_from_old_code, old_code_error
from .missing_weights import fill_missing_weights, tie_absent
from .other_formats import ADAPTER_CONFIG, load_adapter, load_gguf
from .trust import check_runnable
from .weights import StoredWeights, is_pickle, weight_files

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

DType = Union[torch.dtype, str]


def load_model(
    name_or_folder: str | os.PathLike[str],
    *,
    task: str | None = None,
    dtype: DType | Mapping[str, DType] | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    **kwargs: Any,
) -> PreTrainedModel:
    """Load a checkpoint that any release saved, so that it gives the logits that it gave there.

    Args:
        name_or_folder: A name on the Hub, or a folder. It may hold a PEFT adapter, whose base model is loaded with it.
        task: The head, such as "text-generation". By default the checkpoint's own.
        dtype: A torch dtype, its name, or a dict of those by sub-model. By default the checkpoint's own.
        trust_remote_code: Run code that comes with the checkpoint.
        allow_pickle: Read a pickle on a torch before 2.10, where it can run any code.
        **kwargs: Those of `from_pretrained`, in their newest spelling.

    Returns:
        The model, in evaluation mode.

    Raises:
        InputError: The checkpoint is not found (this is also an `OSError`), lacks weights,
            or needs a trust that was not given.
        UnsupportedError: This release lacks the model, or would ignore one of its settings.
    """
    kwargs.update(task=task, dtype=dtype, trust_remote_code=trust_remote_code, allow_pickle=allow_pickle)
    try:
        return load_with(name_or_folder, lambda config: None, **kwargs)
    except (ImportError, AttributeError, KeyError, TypeError) as error:
        if not trust_remote_code or not is_from_old_code(error):
            raise
        raise old_code_error(os.fspath(name_or_folder), f"it raises {error!r}") from error


def load_with(
    name_or_folder: str | os.PathLike[str],
    default_dtype: Callable[[Any], str | None],
    *,
    task: str | None = None,
    dtype: DType | Mapping[str, DType] | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    **kwargs: Any,
) -> PreTrainedModel:
    """`default_dtype` may choose one from the config, in place of the checkpoint's own."""
    checkpoint = Checkpoint(name_or_folder, kwargs)
    for old in old_spellings("dtype-setting"):
        dtype = kwargs.pop(old, None) if dtype is None else dtype
    wanted_dtype = (
        {part: _as_dtype(each) or each for part, each in dtype.items()}
        if isinstance(dtype, Mapping)
        else _as_dtype(dtype)
    )
    if kwargs.get("gguf_file"):
        return load_gguf(checkpoint, task, wanted_dtype, kwargs)
    config_source, saved = _saved_config(checkpoint, kwargs)
    if saved is None and checkpoint.file(ADAPTER_CONFIG):
        load_base = partial(load_with, default_dtype=default_dtype, allow_pickle=allow_pickle)
        kwargs.update(task=task, dtype=dtype, trust_remote_code=trust_remote_code)
        return load_adapter(checkpoint, load_base, allow_pickle, kwargs)
    if saved is None:
        raise NotFoundError(
            f"{config_source.name} has no config.json, or it is not in the cache and the Hub is out of reach."
        )
    check_runnable(checkpoint, saved, trust_remote_code)
    named_weights = saved.get("transformers_weights")
    files = weight_files(checkpoint, named_weights, kwargs.get("variant"), kwargs.get("use_safetensors"))
    pickles = [name for name in files if is_pickle(name)]
    is_unsafe = not reads_pickles_safely() or kwargs.get("weights_only") is False
    if is_unsafe and not allow_pickle:
        # With PEFT installed, upstream also loads an adapter that lies beside the model.
        adapter = ["adapter_model.bin"] if checkpoint.file("adapter_model.bin") else []
        if pickles or adapter:
            raise refuse_pickle(f"{(pickles or adapter)[0]} of {checkpoint.name}")

    remote = {"trust_remote_code": trust_remote_code} if loader().downloads else {}
    config = _config(config_source, saved, remote, kwargs)
    if config_source is not checkpoint and "config" not in kwargs:
        _take_overrides(config, kwargs)
        kwargs["config"] = config
    own_dtype = (None if dtype else default_dtype(config)) or configs.saved_dtype(saved)
    wanted_dtype = wanted_dtype or _as_dtype(own_dtype)
    model_class = tasks.model_class(task, config, trust_remote_code)
    if model_class.__name__.startswith("Auto"):
        kwargs.update(remote)
    is_built_in = not (trust_remote_code and saved.get("auto_map"))
    if is_built_in and has_setting_beyond_sdpa(config):
        kwargs.update({"attn_implementation": "eager", **kwargs} if hasattr(config, "_attn_implementation") else {})
    stored = StoredWeights(checkpoint, files)
    wants_info = kwargs.pop("output_loading_info", False)
    if checkpoint.hub_options.get("force_download"):
        stored.download()
    finds_weights = loader().downloads and (loader().reads_named_weights or not named_weights)
    if finds_weights and not (pickles and loader().refuses_pickles):
        kwargs.update(checkpoint.upstream_options(loader().token_keyword))
        kwargs[loader().dtype_keyword or ""] = wanted_dtype or "auto"
        model, info = model_class.from_pretrained(checkpoint.name, output_loading_info=True, **kwargs)
    else:
        model, info = _from_weights(model_class, config, dict(stored.everything), wanted_dtype, kwargs)
    if trust_remote_code and not pickles and hasattr(model, "get_expanded_tied_weights_keys"):
        tie_absent(model, stored)
    check_loaded_intact(model, stored)
    is_tied = task is None and all(
        part.get("tie_word_embeddings", True) for part in (saved, saved.get("text_config") or {})
    )
    fill_missing_weights(model, info["missing_keys"], stored, is_tied, new_head=task is not None)
    if loader().dtype_keyword != "dtype":
        vars(model.config).pop("dtype", None)  # unread here, so it would be saved again whatever the weights become
    if not hasattr(model, "generation_config"):  # before 4.26, these settings are kept on the config
        settings = checkpoint.json("generation_config.json") or {}
        vars(model.config).update({name: value for name, value in settings.items() if name[0] != "_"})
    return (model, info) if wants_info else model


def _saved_config(checkpoint: Checkpoint, options: dict[str, Any]) -> tuple[Checkpoint, dict[str, Any] | None]:
    """Where the config lies, and its entries. `config=` may be an object, a folder, a file or a name on the Hub."""
    given = options.get("config")
    if not isinstance(given, (str, os.PathLike)):
        return checkpoint, checkpoint.json("config.json") or (given and given.to_dict())
    del options["config"]
    if os.path.isfile(given):
        source = Checkpoint(Path(given).absolute().parent, {})
        return source, source.json(Path(given).name)
    source = Checkpoint(given, {name: value for name, value in checkpoint.hub_options.items() if name != "revision"})
    return source, source.json("config.json")


def _config(
    checkpoint: Checkpoint, saved: Mapping[str, Any], remote: Mapping[str, bool], options: dict[str, Any]
) -> PreTrainedConfig:
    """If the settings need translating, the config also goes into `options`, with the caller's overrides."""
    model_type = saved.get("model_type")
    if options.get("config"):
        return options["config"]
    if remote.get("trust_remote_code") and "AutoConfig" in saved.get("auto_map", ()):
        hub_options = checkpoint.upstream_options(loader().token_keyword)
        return transformers.AutoConfig.from_pretrained(checkpoint.name, **hub_options, **remote)
    if model_type is None:  # the earliest checkpoints, whose type upstream guesses from the folder's name
        return transformers.AutoConfig.from_pretrained(os.path.dirname(checkpoint.file("config.json") or ""), **remote)
    config_class = transformers.CONFIG_MAPPING[model_type]
    # An override is judged in place of what it overrides. Those that upstream reads by itself stay with it.
    overrides = {name: value for name, value in options.items() if name in saved or name == "rope_parameters"}
    wanted = {**saved, **overrides}
    values = translated(wanted, config_class)
    config = config_class.from_dict(copy.deepcopy(values))
    if values != wanted:
        for name in overrides:
            del options[name]
        _take_overrides(config, options)
        options["config"] = config
    return config


def _take_overrides(config: PreTrainedConfig, options: dict[str, Any]) -> None:
    """Given a config object, upstream hands every other keyword to the model's constructor."""
    for name in [name for name in options if name != "config" and hasattr(config, name)]:
        setattr(config, name, options.pop(name))


def _as_dtype(value: torch.dtype | str | None) -> torch.dtype | None:
    if value is None or value == "auto":
        return None
    dtype = getattr(torch, value.replace("torch.", ""), None) if isinstance(value, str) else value
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise InputError(f"dtype must be a floating-point type such as torch.float32 or 'bfloat16', not {value!r}.")
    return dtype


def _from_weights(
    model_class: type[PreTrainedModel],
    config: PreTrainedConfig,
    weights: dict[str, torch.Tensor],
    dtype: torch.dtype | dict[str, DType] | None,
    options: dict[str, Any],
) -> tuple[Any, Any]:
    for name in ("config", "variant", "use_safetensors", "weights_only"):
        options.pop(name, None)
    if options.get("attn_implementation") == "eager" and not hasattr(config, "_attn_implementation"):
        del options["attn_implementation"]  # there is no other before 4.36
    _take_overrides(config, options)
    if options and not loader().downloads:
        raise UnsupportedError(
            f"Loading cannot take {sorted(options)} with {versions}. Check the spelling, or upgrade."
        )
    dtype = dtype or next(tensor.dtype for tensor in weights.values() if tensor.is_floating_point())
    keyword = loader().dtype_keyword
    options.update({keyword: dtype} if keyword else {}, config=config, output_loading_info=True)
    if takes_weights_in_memory():
        model, info = model_class.from_pretrained(None, state_dict=weights, **options)
    else:
        with tempfile.TemporaryDirectory() as folder:
            torch.save(weights, os.path.join(folder, "pytorch_model.bin"))
            model, info = model_class.from_pretrained(folder, **options)
    return model if keyword else model.to(dtype), info
