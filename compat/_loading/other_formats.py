"""Checkpoints that have no config.json of their own: a PEFT adapter, and a GGUF file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable

import transformers

from .._probes.installation import is_installed
from .._probes.loader import loader
from .._probes.versions import reads_pickles_safely, versions
from ..errors import NotFoundError, UnsupportedError
from ..torch.serialization import refuse_pickle
from . import tasks
from .checkpoint import Checkpoint

if TYPE_CHECKING:
    from transformers import PreTrainedModel

ADAPTER_CONFIG = "adapter_config.json"
# The heads that an adapter may have been trained with, and that its base checkpoint may lack.
_TASKS = {"SEQ_CLS": "text-classification", "TOKEN_CLS": "token-classification", "QUESTION_ANS": "question-answering"}


def load_adapter(
    checkpoint: Checkpoint, load_base: Callable[..., Any], allow_pickle: bool, options: dict[str, Any]
) -> PreTrainedModel:
    """The model that the adapter names, loaded as any other, with the adapter in it."""
    if not (hasattr(transformers.PreTrainedModel, "load_adapter") and is_installed("peft")):
        raise UnsupportedError(f"{checkpoint.name} is a PEFT adapter, which needs peft and transformers 4.33 or later.")
    adapter = checkpoint.json(ADAPTER_CONFIG) or {}
    weights = checkpoint.file("adapter_model.safetensors") or checkpoint.file("adapter_model.bin")
    if weights is None or not adapter.get("base_model_name_or_path"):
        raise NotFoundError(f"The adapter {checkpoint.name} has no weights, or names no base model.")
    if weights.suffix == ".bin" and not (allow_pickle or reads_pickles_safely()):
        raise refuse_pickle(f"{weights.name} of {checkpoint.name}")
    name, own_options = options.pop("adapter_name", "default"), options.pop("adapter_kwargs", None)
    options["task"] = options["task"] or _TASKS.get(adapter.get("task_type") or "")
    shared = {key: value for key, value in checkpoint.hub_options.items() if key != "revision"}
    loaded = load_base(adapter["base_model_name_or_path"], **shared, **options)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    model.load_adapter(str(weights.parent), adapter_name=name, adapter_kwargs=own_options)
    model.eval()
    return loaded


def load_gguf(checkpoint: Checkpoint, task: str | None, dtype: object, options: dict[str, Any]) -> PreTrainedModel:
    """The file holds its own settings, in a form that no release of transformers wrote, so nothing is translated."""
    if not loader().reads_gguf:
        raise UnsupportedError(f"gguf_file needs transformers 4.41 or later, and this is {versions}.")
    if checkpoint.file(options["gguf_file"]) is None:
        raise NotFoundError(f"{checkpoint.name} has no file {options['gguf_file']}.")
    location = checkpoint.upstream_options(loader().token_keyword)
    config = transformers.AutoConfig.from_pretrained(checkpoint.name, gguf_file=options["gguf_file"], **location)
    own_task = "text2text-generation" if config.is_encoder_decoder else "text-generation"
    options.update({loader().dtype_keyword or "": dtype} if dtype else {}, **location)
    return tasks.model_class(task or own_task, config, False).from_pretrained(checkpoint.name, **options)
