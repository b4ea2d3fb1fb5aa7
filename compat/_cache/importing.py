"""Native caches and bare tensors, checked and brought into compat's form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Iterable, Sequence

import torch
from torch import Tensor

from .._inputs import IdsLike, as_ids, as_mask
from .._kv import trees
from .._kv.dynamic_cache import layers_within, without_pruning_count
from .._kv.layer import Layer
from .._kv.layouts import FOLDED, recognize, strip_encoder_output
from .._kv.past import Past
from .._kv.state import AttentionState, OpaqueState
from .._kv.tokens import Tokens, if_padded
from .._probes.profile import Profile
from ..errors import InputError

if TYPE_CHECKING:
    from transformers import Cache


def past_from_tuples(
    pairs: Iterable[Sequence[Tensor]], input_ids: IdsLike | None, attention_mask: IdsLike | None
) -> Past:
    layers = [as_layer(entry, number) for number, entry in enumerate(pairs)]
    if not layers:
        raise InputError("A cache needs at least one layer.")
    return _past_from_layers(layers, input_ids, attention_mask)


def as_layer(entry: object, number: int) -> Layer:
    parts = entry.tensors if isinstance(entry, Layer) else entry if isinstance(entry, (tuple, list, Tensor)) else ()
    for part in parts if len(parts) in (2, 4) else [None]:
        if not isinstance(part, Tensor) or part.dim() != 4:
            raise InputError(
                f"Layer {number} must be (keys, values), then the cross-attention pair if there is one, "
                "each a tensor of shape [batch, heads, length, dim]."
            )
    return Layer(*parts)


def common_shape(layers: Sequence[Layer]) -> tuple[int, int]:
    """The batch size and the length, which every layer must share."""
    first = layers[0].keys.shape
    batch, length, parts = first[0], first[2], len(layers[0].tensors)
    for number, layer in enumerate(layers):
        if parts == 2 and layer.keys.shape == first == layer.values.shape and layer.cross_keys is None:
            continue
        shapes = [tensor.shape for tensor in layer.tensors]
        if (
            len(shapes) != parts
            or {shape[0] for shape in shapes} != {batch}
            or not shapes[0][2] == shapes[1][2] == length
        ):
            raise InputError(
                f"Layer {number} has the shapes {[list(shape) for shape in shapes]}, "
                f"unlike layer 0's batch {batch} and length {length}."
            )
    return batch, length


def past_from_native(
    native: Cache, profile: Profile, input_ids: IdsLike | None, attention_mask: IdsLike | None
) -> Past:
    (native, removed), route = without_pruning_count(strip_encoder_output(native)), profile.route
    if removed is not None:
        return _pruned_past(native, removed, profile, input_ids, attention_mask)
    is_object = hasattr(native, "get_seq_length")
    if is_empty(native):
        # An empty cache of a kind that saves memory is a request for that kind.
        is_request = (
            "Quant" in type(native).__name__ or getattr(native, "offloading", False) or _has_foreign_layer(native)
        )
        tokens = _tokens(None, 0, input_ids, attention_mask, torch.device("cpu"))
        return Past(tokens, OpaqueState(trees.copy_containers(native), None) if is_request and route.caches else None)
    found = recognize(native, _folded_batch(native, profile), expected=route.layout)
    is_own = route.layout is None and _is_known(native, profile)
    if found and not is_own:
        return _past_from_layers(found[1], input_ids, attention_mask)
    if not (is_own or is_object):
        raise InputError(
            f"cache must be a KVCache or a cache that {profile.name} returned, not this {type(native).__name__}."
        )
    state = OpaqueState(native, route.axes if is_own else None)
    batch, length = _size_of(state)
    if not is_own:
        length = int(native.get_seq_length())
        preallocated = layers_within(native, strictly=True) if _is_static(native) else None
        if preallocated and all(layer.keys.shape[2] >= length for layer in preallocated):
            layers = [layer.map_own(lambda tensor: tensor[:, :, :length].clone()) for layer in preallocated]
            return _past_from_layers(layers, input_ids, attention_mask)
    if input_ids is None and (batch is None or length is None):
        raise InputError(f"The tensors of this {type(native).__name__} do not show its size. Pass input_ids= too.")
    state = state._replace(native=state.writable_copy())  # upstream may go on writing into the caller's own
    return Past(_tokens(batch, length, input_ids, attention_mask, state.tensors()[0].device), state)


def _pruned_past(
    native: Cache, removed: int, profile: Profile, input_ids: IdsLike | None, attention_mask: IdsLike | None
) -> Past:
    """Its length counts the columns that `set_cache_layer` removed. Its tokens would not give these keys again."""
    length, route = int(native.get_seq_length()) + removed, profile.route
    layers = None if route.layout is None else route.layout.read(native, None)
    state: AttentionState | OpaqueState
    if layers:
        state = AttentionState(layers, removed, length)
    else:
        is_own = route.layout is None and _is_known(native, profile)
        state = OpaqueState(native, route.axes if is_own else None, removed, length)
        state = state._replace(native=state.writable_copy())
    first = next(tensor for tensor in state.tensors() if tensor.dim() > 1)
    tokens = _tokens(len(first) if first.dim() == 4 else None, length, input_ids, attention_mask, first.device)
    if tokens.mask is not None:
        raise InputError("A pruned cache cannot go with padding, since no mask tells which of its columns are left.")
    return Past(tokens._replace(fields={}), state)


def is_empty(native: Cache) -> bool:
    """A cache object that no model has filled yet. A static one has its tensors from the start."""
    if not hasattr(native, "get_seq_length"):
        return False
    has_tensors = any(tensor.dim() > 1 and tensor.numel() for tensor in trees.tensors(native))
    return not has_tensors or (_is_static(native) and not int(native.get_seq_length()))


def _is_static(native: Cache) -> bool:
    return "Static" in type(getattr(native, "self_attention_cache", native)).__name__


def _has_foreign_layer(native: Cache) -> bool:
    kinds = [type(native), *map(type, getattr(native, "layers", ()))]
    return any(not kind.__module__.startswith("transformers.") for kind in kinds)


def _is_known(native: Cache, profile: Profile) -> bool:
    """Whether it is the kind of cache that the twin returned."""
    owners = {role[0] for role in profile.route.axes or ()}
    is_same_type = type(native) is profile.findings.cache.native_type
    return is_same_type and (not owners or all(role[0] in owners for role, _ in trees.leaves(native) if role[2] > 0))


def _size_of(state: OpaqueState) -> tuple[int | None, int | None]:
    """The batch size and the length, as far as the cache shows them."""
    batches, counted, held = [], [], []
    for role, leaf in trees.leaves(state.native):
        role_axes = (state.axes or {}).get(role)
        if role[2] == 4 and state.axes is None:
            batches.append(len(leaf))
        elif role_axes is not None and role[2] > 0:
            batches += [] if role_axes.batch_axis is None else [leaf.shape[role_axes.batch_axis]]
            held += [] if role_axes.length_axis is None else [leaf.shape[role_axes.length_axis]]
        elif role_axes is not None and role_axes.length_axis is not None:
            counted.append(int(leaf))
    return max(batches, default=None), max(counted + held, default=None)


def _folded_batch(native: Cache, profile: Profile) -> int | None:
    heads = profile.geometry.heads
    if profile.route.layout is not FOLDED or not heads:
        return None
    return next((len(tensor) // heads for tensor in trees.tensors(native) if tensor.dim() == 3), None)


def _past_from_layers(layers: list[Layer], input_ids: IdsLike | None, attention_mask: IdsLike | None) -> Past:
    batch, length = common_shape(layers)
    tokens = _tokens(batch, length, input_ids, attention_mask, layers[0].keys.device)
    return Past(tokens, AttentionState(layers) if length else None)


def _tokens(
    batch: int | None,
    length: int | None,
    input_ids: IdsLike | None,
    attention_mask: IdsLike | None,
    device: torch.device,
) -> Tokens:
    given = {}
    if input_ids is not None:
        given["input_ids"] = as_ids(input_ids, "input_ids").to(device).clone()
    if attention_mask is not None:
        given["attention_mask"] = as_mask(attention_mask, "attention_mask").to(device).clone()
    for name, tensor in given.items():
        batch = len(tensor) if batch is None else batch
        length = tensor.shape[1] if length is None else length
        if tensor.shape != (batch, length):
            raise InputError(
                f"{name} has the shape {list(tensor.shape)}, but the cache holds [{batch}, {length}] tokens."
            )
    mask = given.pop("attention_mask", None)
    return Tokens(given, if_padded(mask), batch or 1, length or 0)
