"""What old model code gets when it imports a name whose object has changed, or is gone."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any, Callable

from ..._imports.lookup import ABSENT, find, missing
from ...errors import UnsupportedError
from ..external_code import ExternalCode
from ..fixes import mark_used
from . import attention, masks, rope

_CACHES = {"Cache": "OldCache", "DynamicCache": "OldDynamicCache", "EncoderDecoderCache": "OldEncoderDecoderCache"}
_KERNEL_DECORATORS = ("use_kernel_func_from_hub", "use_kernelized_func", "use_kernel_forward_from_hub")


def old_object(name: str, module: str, found: Any, code: ExternalCode) -> object:
    """`found` is the installed release's, or ABSENT."""
    if name in _CACHES and code.may_need("cache-api", "cache-legacy-converters"):
        return getattr(import_module(".caches", __package__), _CACHES[name])
    if name == "HybridCache" and code.may_need("hybrid-cache", "4.54"):  # when it became a cache of layers
        return import_module(".hybrid", __package__).hybrid_cache_for(code.target)
    # They only offer faster kernels. Once one is gone, the others refuse what it used to prepare.
    if (
        name in _KERNEL_DECORATORS
        and "use_kernel_func_from_hub" in code.source.words
        and find(_KERNEL_DECORATORS[0]) is ABSENT
    ):
        mark_used("imports")
        return lambda *args, **kwargs: lambda decorated: decorated
    if found is ABSENT:
        return found
    if name == "ROPE_INIT_FUNCTIONS" and code.may_need("rope", "5.19"):  # when the functions lose `device`
        return rope.old_table(found)
    if name == "rope_config_validation" and code.may_need("rope"):
        return lambda config, ignore_keys=None: None  # it only ever warned
    if name == "ALL_ATTENTION_FUNCTIONS" and code.may_need("attention", "5.21"):
        return attention.OldAttentionFunctions(found)
    if re.fullmatch(r"create_\w+_mask", name) and code.may_need("mask-builders", "cache-keyword"):
        return masks.old_builder(found, code)
    if name.startswith("_prepare_4d_causal_attention_mask") and code.may_need("mask-window"):
        return masks.with_old_window(found, code)
    if name == "check_model_inputs" and code.may_need("captured-outputs"):
        return _check_model_inputs
    return found


def _check_model_inputs(
    function: Callable[..., object] | None = None, *, tie_last_hidden_states: bool = True
) -> object:
    """Releases differ in whether it is called before it decorates."""
    if function is None:
        return lambda function: _check_model_inputs(function, tie_last_hidden_states=tie_last_hidden_states)
    mark_used("captured-outputs")
    capture = import_module("transformers.utils.output_capturing").capture_outputs
    with_defaults = import_module("transformers.utils.generic").merge_with_config_defaults
    return with_defaults(capture(function, tie_last_hidden_states=tie_last_hidden_states))


def placeholder(name: str, module: str) -> object:
    """For what model files import and seldom use. A class refuses to be used. ABSENT for any other."""
    if "_ARCHIVE_" in name:
        return {} if name.endswith("_MAP") else []
    if re.fullmatch(r"is_\w+_available", name) and "removed" in missing(name, module):
        return lambda *args, **kwargs: False
    is_unusable = re.match(r"[A-Z]+[a-z]", name) and "removed" in missing(name, module)
    if not (is_unusable or module.partition(".")[0] == "onnx"):
        return ABSENT

    def refuse(*args: object, **kwargs: object) -> None:
        raise UnsupportedError(f"This code uses {name}, which compat.legacy cannot bring back. {missing(name, module)}")

    return type(name, (), {"__init__": refuse})
