"""Whether a checkpoint can be run here, and whether the code that it brings may be."""

from __future__ import annotations

from typing import Any, Mapping

import transformers

from .._probes.loader import loader
from .._probes.versions import versions
from ..errors import InputError, UnsupportedError
from .checkpoint import Checkpoint


def check_runnable(checkpoint: Checkpoint, saved: Mapping[str, Any], trust_remote_code: bool) -> None:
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
