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


def shallow_clone(model: nn.Module, *, eager: bool = False, **switches: bool) -> PreTrainedModel:
    """Copy the module tree, so that `model` stays as it is and other threads can go on using it.

    `eager` selects the attention code that can return its weights: SDPA gives None for them from 4.48.
    `switches` set attributes such as `output_attentions`, which releases to 2.11 keep on each module.
    """
    copies: dict[int, Any] = {}

    def config_for(config: PreTrainedConfig) -> PreTrainedConfig:
        if id(config) not in copies:
            own = copies[id(config)] = copy.copy(config)
            vars(own).update({name: config_for(item) for name, item in vars(own).items() if is_config(item)})
            if hasattr(own, "_attn_implementation"):
                own._attn_implementation = "eager"
        return copies[id(config)]

    def rebound(item: object, module: nn.Module) -> object:
        """Hooks of accelerate, and output capture on 4.54 to 5.1, leave a `forward` that is bound to the module."""
        own = copies[id(module)]
        if isinstance(item, types.MethodType) and item.__self__ is module:
            return types.MethodType(item.__func__, own)
        if isinstance(item, functools.partial) and item.args and item.args[0] is module:
            return functools.partial(item.func, own, *item.args[1:], **item.keywords)
        if isinstance(item, (dict, set)):
            return item.copy()
        return config_for(item) if eager and is_config(item) else item

    def module_for(module: Any) -> Any:
        if module is None:
            return None
        module = module._modules.get("_orig_mod", module)  # compiled code is tied to the original
        if id(module) not in copies:
            own = copies[id(module)] = object.__new__(type(module))
            attributes = vars(own)
            attributes.update({name: rebound(item, module) for name, item in vars(module).items()})
            attributes.update({name: value for name, value in switches.items() if name in attributes})
            attributes.pop("_compiled_call_impl", None)
            for name, child in module._modules.items():
                own._modules[name] = module_for(child)
        return copies[id(module)]

    return module_for(model)
