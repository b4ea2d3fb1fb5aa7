"""What the installed release's `from_pretrained` can do."""

from __future__ import annotations

import inspect
from functools import lru_cache
from importlib.util import find_spec
from typing import NamedTuple

import transformers


class Loader(NamedTuple):
    downloads: bool  # it reaches the Hub through huggingface_hub and reads safetensors: 4.23+
    remote_code: bool
    dtype_keyword: str | None
    token_keyword: str


@lru_cache(maxsize=None)
def loader() -> Loader:
    config = transformers.GPT2Config()
    parameters = inspect.signature(transformers.PreTrainedModel.from_pretrained).parameters
    knows_safetensors = hasattr(getattr(transformers, "utils", None), "SAFE_WEIGHTS_NAME")
    return Loader(
        downloads=knows_safetensors and find_spec("safetensors") is not None,
        remote_code=find_spec("transformers.dynamic_module_utils") is not None,
        dtype_keyword=next((name for name in ("dtype", "torch_dtype") if hasattr(config, name)), None),
        token_keyword="token" if "token" in parameters else "use_auth_token",
    )
