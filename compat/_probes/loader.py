"""What the installed release's `from_pretrained` can do."""

from __future__ import annotations

import inspect
import os
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, Callable, NamedTuple

import transformers

from ..changes.keywords import spellings
from .isolation import isolated
from .trials import attempt
from .twin import twin_of


class Loader(NamedTuple):
    downloads: bool  # it reaches the Hub through huggingface_hub and reads safetensors, from 4.23
    refuses_pickles: bool  # on a torch before 2.6, even trusted ones: from 4.52
    dtype_keyword: str | None
    token_keyword: str
    takes_token: bool  # from 4.1
    cache_dir: str | None  # where it downloads to, if that is not left to huggingface_hub
    reads_gguf: bool
    reads_named_weights: bool  # it follows `transformers_weights` in a config


@lru_cache(maxsize=None)
def loader() -> Loader:
    config = transformers.GPT2Config()
    utils: Any = getattr(transformers, "utils", None)
    fetch = getattr(utils, "cached_file", None) or transformers.file_utils.cached_path
    parameters = inspect.signature(getattr(getattr(utils, "hub", None), "cached_files", fetch)).parameters
    # Where it finds safetensors unusable, as with torch before 1.10, upstream falls back on a pickle.
    is_usable = getattr(utils, "is_safetensors_available", lambda: True)
    find_files = getattr(transformers.modeling_utils, "_get_resolved_checkpoint_files", lambda: None)
    return Loader(
        downloads=hasattr(utils, "SAFE_WEIGHTS_NAME") and bool(is_usable()),
        refuses_pickles=_refuses(getattr(utils, "check_torch_load_is_safe", lambda: None)),
        cache_dir=vars(utils.hub).get("TRANSFORMERS_CACHE")
        if hasattr(utils, "SAFE_WEIGHTS_NAME")
        else os.environ.get("TRANSFORMERS_CACHE"),
        reads_gguf=find_spec("transformers.modeling_gguf_pytorch_utils") is not None,
        reads_named_weights="transformers_explicit_filename" in inspect.signature(find_files).parameters,
        dtype_keyword=next((name for name in spellings("dtype") if hasattr(config, name)), None),
        token_keyword=next((name for name in spellings("token") if name in parameters), spellings("token")[-1]),
        takes_token=not parameters.keys().isdisjoint(spellings("token")),
    )


def _refuses(check: Callable[[], None]) -> bool:
    try:
        check()
    except ValueError:
        return True
    return False


@lru_cache(maxsize=None)
def takes_weights_in_memory() -> bool:
    """4.18 looks for a file even when it is given `state_dict`."""

    def trial() -> float:
        config = transformers.GPT2Config(vocab_size=2, n_positions=2, n_embd=2, n_layer=1, n_head=1)
        with twin_of(transformers.GPT2Model, config) as twin:
            transformers.GPT2Model.from_pretrained(None, config=config, state_dict=twin.state_dict())
        return 0.0

    return isolated(lambda: attempt(trial))[0]
