"""A clone of a model that shares its weights but has settings of its own."""

from __future__ import annotations

import copy
import functools
import types
from typing import TYPE_CHECKING, Any

from torch import nn

from .configs import is_config

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel

# From 4.36 to 4.47 a model notes its choice of attention on itself when it is built.
_EAGER_ATTRIBUTES = {"_attn_implementation": "eager", "attn_implementation": "eager", "_use_sdpa": False}


def shallow_clone(
    model: nn.Module,
    *,
    eager: bool = False,
    narrower_window: bool = False,
    share_leaves: bool = False,
    **switches: bool,
) -> PreTrainedModel:
    """Copy the module tree, so that `model` stays as it is and other threads can go on using it.

    `eager` selects eager attention in place of SDPA, and `narrower_window` takes one token off the sliding window.
    `share_leaves` saves time where only configs differ. `switches` set attributes such as `output_attentions`, which
    releases to 2.11 keep on each module.
    """
    copies: dict[int, Any] = {}
    overrides = {**switches, **(_EAGER_ATTRIBUTES if eager else {})}

    def config_for(config: PreTrainedConfig) -> PreTrainedConfig:
        if id(config) not in copies:
            own = copies[id(config)] = copy.copy(config)
            vars(own).update({name: config_for(item) for name, item in vars(own).items() if is_config(item)})
            if eager and hasattr(own, "_attn_implementation"):
                own._attn_implementation = "eager"
            if narrower_window and vars(own).get("sliding_window"):
                own.sliding_window -= 1
        return copies[id(config)]

    def rebound(item: object, module: nn.Module) -> object:
        """Hooks of accelerate, and output capture on 4.54 to 5.1, leave a `forward` that is bound to the module."""
        if isinstance(item, (dict, set)):
            return item.copy()
        if isinstance(item, types.MethodType) and item.__self__ is module:
            return types.MethodType(item.__func__, copies[id(module)])
        if isinstance(item, functools.partial) and item.args and item.args[0] is module:
            return functools.partial(item.func, copies[id(module)], *item.args[1:], **item.keywords)
        return config_for(item) if (eager or narrower_window) and is_config(item) else item

    def module_for(module: Any) -> Any:
        if module is None or (share_leaves and not module._modules):
            return module
        module = module._modules.get("_orig_mod", module)  # compiled code is tied to the original
        if id(module) not in copies:
            kind = type(module)
            if eager and "SdpaAttention" in kind.__name__:  # to 4.47, a subclass of the eager one
                kind = kind.__mro__[1]
            own = copies[id(module)] = object.__new__(kind)
            attributes = vars(own)
            attributes.update({name: rebound(item, module) for name, item in vars(module).items()})
            attributes.update({name: value for name, value in overrides.items() if name in attributes})
            attributes.pop("_compiled_call_impl", None)
            for name, child in module._modules.items():
                own._modules[name] = module_for(child)
        return copies[id(module)]

    return module_for(model)
