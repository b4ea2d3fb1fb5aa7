"""`load_model` and `load_tokenizer`."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from typing import Any, Iterable, Mapping

import torch
import transformers

from ..errors import InputError, UnsupportedError
from ..probes.loader import loader, takes_weights_in_memory
from ..probes.versions import reads_pickles_safely, versions
from . import tasks
from .checkpoint import Checkpoint
from .weights import is_pickle, read_weights, refuse_pickle, stored_names, weight_files

# T5 was trained without this bias, but checkpoints carry random values for it, and releases to 3.5 add them.
_T5_STRAY_BIAS = "EncDecAttention.relative_attention_bias"


def load_model(
    name_or_folder: str | os.PathLike[str],
    *,
    task: str | None = None,
    dtype: torch.dtype | str | None = None,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    **kwargs: Any,
) -> Any:
    """Load a model, in evaluation mode. Other keywords are those of `from_pretrained`, in their newest spelling.

    The task defaults to the checkpoint's own head, and the dtype to the checkpoint's own.
    """
    checkpoint = Checkpoint(name_or_folder, kwargs)
    saved = checkpoint.json("config.json")
    if saved is None:
        raise InputError(
            f"{checkpoint.name} has no config.json, or it is not in the cache and the Hub is out of reach."
        )
    _check_runnable(checkpoint, saved, trust_remote_code)
    wanted_dtype = _as_dtype(kwargs.pop("torch_dtype", None) if dtype is None else dtype)
    wanted_dtype = wanted_dtype or _as_dtype(saved.get("dtype") or saved.get("torch_dtype"))
    files = weight_files(checkpoint, kwargs.get("variant"), kwargs.get("use_safetensors"))
    pickles = [name for name in files if is_pickle(name)]
    is_unsafe = not reads_pickles_safely() or kwargs.get("weights_only") is False
    if is_unsafe and not allow_pickle:
        # With PEFT installed, upstream also loads an adapter that lies beside the model.
        adapter = ["adapter_model.bin"] if checkpoint.file("adapter_model.bin") else []
        if pickles or adapter:
            raise refuse_pickle(checkpoint, (pickles or adapter)[0])

    remote = {"trust_remote_code": trust_remote_code} if loader().downloads else {}
    config = kwargs.get("config") or _config(checkpoint, remote)
    model_class = tasks.model_class(task, config, trust_remote_code)
    if model_class.__name__.startswith("Auto"):
        kwargs.update(remote)
    wants_info = kwargs.pop("output_loading_info", False)
    if loader().downloads and not (pickles and not reads_pickles_safely() and loader().refuses_pickles):
        kwargs.update(checkpoint.upstream_options(loader().token_keyword))
        kwargs[loader().dtype_keyword or ""] = wanted_dtype or "auto"
        model, info = model_class.from_pretrained(checkpoint.name, output_loading_info=True, **kwargs)
    else:
        model, info = _from_weights(model_class, config, read_weights(checkpoint, files), wanted_dtype, kwargs)
    if trust_remote_code and not pickles and hasattr(model, "get_expanded_tied_weights_keys"):
        _tie_absent(model, stored_names(checkpoint, files))
    _check_loaded(model, info["missing_keys"], checkpoint, new_head=task is not None)
    if not hasattr(model, "generation_config"):  # before 4.26, these settings are kept on the config
        settings = checkpoint.json("generation_config.json") or {}
        vars(model.config).update({name: value for name, value in settings.items() if name[0] != "_"})
    for name, weight in model.named_parameters() if model.config.model_type == "t5" else ():
        if _T5_STRAY_BIAS in name:
            weight.data.zero_()
    return (model, info) if wants_info else model


def load_tokenizer(name_or_folder: str | os.PathLike[str], *, trust_remote_code: bool = False, **kwargs: Any) -> Any:
    """Load a tokenizer. Other keywords are those of `AutoTokenizer.from_pretrained`."""
    checkpoint = Checkpoint(name_or_folder, kwargs)
    if loader().downloads:
        options = checkpoint.upstream_options(loader().token_keyword)
        return transformers.AutoTokenizer.from_pretrained(
            checkpoint.name, trust_remote_code=trust_remote_code, **options, **kwargs
        )
    saved = checkpoint.json("config.json")
    if saved is not None:
        _check_runnable(checkpoint, saved, trust_remote_code)
    return transformers.AutoTokenizer.from_pretrained(checkpoint.tokenizer_folder(), **kwargs)


def _check_runnable(checkpoint: Checkpoint, saved: Mapping[str, Any], trust_remote_code: bool) -> None:
    model_type = saved.get("model_type")
    is_built_in = model_type is None or model_type in transformers.CONFIG_MAPPING
    # An attention implementation with a slash in its name is a Hub repository of code.
    names_kernel = any("_implementation" in name and "/" in str(value) for name, value in saved.items())
    brings_code = names_kernel or (bool(saved.get("auto_map")) and (trust_remote_code or not is_built_in))
    if brings_code and not trust_remote_code:
        raise InputError(f"{checkpoint.name} needs code of its own. Read it, then pass trust_remote_code=True.")
    if brings_code and not loader().downloads:
        raise UnsupportedError(
            f"{checkpoint.name} needs code of its own, which {versions} cannot run. Use 4.23 or later."
        )
    if not brings_code and not is_built_in:
        raise UnsupportedError(
            f"{checkpoint.name} is a {model_type!r} model, which {versions} lacks. Upgrade transformers."
        )


def _config(checkpoint: Checkpoint, remote: Mapping[str, bool]) -> Any:
    if remote.get("trust_remote_code"):
        options = checkpoint.upstream_options(loader().token_keyword)
        return transformers.AutoConfig.from_pretrained(checkpoint.name, **options, **remote)
    return transformers.AutoConfig.from_pretrained(os.path.dirname(checkpoint.file("config.json") or ""), **remote)


def _as_dtype(value: torch.dtype | str | None) -> torch.dtype | None:
    if value is None or value == "auto":
        return None
    dtype = getattr(torch, value.replace("torch.", ""), None) if isinstance(value, str) else value
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise InputError(f"dtype must be a floating-point type such as torch.float32 or 'bfloat16', not {value!r}.")
    return dtype


def _from_weights(
    model_class: Any, config: Any, weights: dict[str, torch.Tensor], dtype: torch.dtype | None, options: dict[str, Any]
) -> tuple[Any, Any]:
    for name in ("config", "variant", "use_safetensors", "weights_only"):
        options.pop(name, None)
    if options.get("attn_implementation") == "eager" and not hasattr(config, "_attn_implementation"):
        del options["attn_implementation"]  # there is no other before 4.36
    # Given a config object, upstream hands every other keyword to the model's constructor.
    overrides = {name: options.pop(name) for name in list(options) if hasattr(config, name)}
    for name, value in overrides.items():
        setattr(config, name, value)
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


def _tie_absent(model: Any, stored: set[str]) -> None:
    """With remote code, 5.3 takes a tied weight for loaded, and leaves it as uninitialized memory."""
    for target, source in model.get_expanded_tied_weights_keys(all_submodels=True).items():
        if not any(target == name or target.endswith("." + name) for name in stored):
            owner, _, attribute = target.rpartition(".")
            setattr(model.get_submodule(owner), attribute, model.get_parameter_or_buffer(source))


def _check_loaded(model: Any, missing: Iterable[str], checkpoint: Checkpoint, new_head: bool) -> None:
    """Upstream only logs that weights were left random."""
    prefix = model.base_model_prefix + "."

    def short(name: str) -> str:
        return name[len(prefix) :] if name.startswith(prefix) else name

    absent = {short(name) for name in missing if _T5_STRAY_BIAS not in name}
    if not absent:
        return
    aliases = defaultdict(list)
    for name, tensor in model.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad:
            aliases[id(tensor)].append(name)
    # A tied weight is loaded under any of its names. Early BERTs have a pooler that their heads do not use.
    left = [names[0] for names in aliases.values() if absent.issuperset(map(short, names)) and "pooler" not in names[0]]
    if new_head and model.base_model is not model:
        left = [name for name in left if name.startswith(prefix)]
    if left:
        raise InputError(
            f"{checkpoint.name} has no weights for {', '.join(left[:3])}{' and others' * (len(left) > 3)} of "
            f"{type(model).__name__} with {versions}, so they would stay random."
        )
