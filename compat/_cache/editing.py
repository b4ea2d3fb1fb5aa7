"""`KVCache.map`."""

from __future__ import annotations

import inspect
from typing import Any, Callable

from .._kv.past import Past
from .._kv.state import AttentionState
from ..errors import InputError, UnsupportedError
from .importing import as_layer, common_shape


def edited(past: Past, state: AttentionState, change: Callable[..., Any]) -> Past:
    count = _argument_count(change)
    layers = []
    for number, layer in enumerate(state.layers):
        keys, values = layer.keys, layer.values
        pair = (change(keys), change(values)) if count == 1 else change(*(keys, values, number)[:count])
        new = as_layer(pair, number)
        layers.append(layer._replace(keys=new.keys, values=new.values))
    for number, (old, new) in enumerate(zip(state.layers, layers)):
        for before, after in zip(old.tensors, new.tensors):
            if after.shape[:2] != before.shape[:2] or after.shape[3] != before.shape[3] or after.dtype != before.dtype:
                raise InputError(
                    f"map may change values and length alone, but turned layer {number}'s {list(before.shape)} of "
                    f"{before.dtype} into {list(after.shape)} of {after.dtype}."
                )
    held, length = state.layers[0].keys.shape[2], common_shape(layers)[1]
    if not 0 < length <= held:
        raise InputError(f"map must keep from 1 to {held} columns, not {length}. Use from_tuples to add some.")
    if length == held:
        return past.without_tokens()._replace(state=state._replace(layers=layers))
    if past.tokens.mask is not None:
        raise UnsupportedError("A padded cache cannot be pruned, since its mask cannot follow. Prune row by row.")
    return past.without_tokens()._replace(state=AttentionState(layers, past.computed - length, past.computed))


def _argument_count(change: Callable[..., Any]) -> int:
    if inspect.isbuiltin(change):  # torch's own functions have no signature, and take one tensor
        return 1
    parameters = inspect.signature(getattr(change, "forward", change)).parameters.values()
    count = sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    if count > 3:
        raise InputError("map takes a function of (tensor), (keys, values) or (keys, values, layer_index).")
    return count or 2
