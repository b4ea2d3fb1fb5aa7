"""Native caches and bare tensors, checked and brought into compat's form."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

import torch
from torch import Tensor

from ..errors import InputError, UnsupportedError
from ..inputs import as_ids, as_mask
from ..native import trees
from ..native.layer import Layer
from ..native.layouts import FOLDED, recognize, unbundle
from ..native.past import Past
from ..native.state import Attention, Opaque
from ..native.tokens import Tokens, if_padded
from ..probes.profile import Profile


def past_from_tuples(pairs: Iterable[Sequence[Tensor]], input_ids: Any, attention_mask: Any) -> Past:
    layers = []
    for number, entry in enumerate(pairs):
        parts = tuple(entry) if isinstance(entry, (tuple, list, Tensor)) else ()
        if len(parts) not in (2, 4) or not all(isinstance(part, Tensor) and part.dim() == 4 for part in parts):
            raise InputError(
                f"Layer {number} must be (keys, values), then the cross-attention pair if there is one, "
                "each a tensor of shape [batch, heads, length, dim]."
            )
        layers.append(Layer(*parts))
    if not layers:
        raise InputError("A cache needs at least one layer.")
    return _past_from_layers(layers, input_ids, attention_mask)


def past_from_native(native: Any, profile: Profile, input_ids: Any, attention_mask: Any) -> Past:
    native = unbundle(native)
    route = profile.route
    if is_empty(native):
        return Past(_tokens(None, 0, input_ids, attention_mask, torch.device("cpu")))
    found = recognize(native, _folded_batch(native, profile))
    own_kind = route.caches and route.layout is None and type(native) is profile.findings.native_type
    if found and not own_kind:
        return _past_from_layers(found[1], input_ids, attention_mask)
    if not own_kind:
        if hasattr(native, "get_seq_length"):
            raise UnsupportedError(
                f"compat cannot read this {type(native).__name__} for {profile.name}. Pass the cache that the model "
                "returns by default, or its keys and values through KVCache.from_tuples."
            )
        raise InputError(
            f"cache must be a KVCache or a cache that {profile.name} returned, not this {type(native).__name__}."
        )
    if input_ids is None:
        raise InputError(f"The tensors of this {type(native).__name__} do not show its length. Pass input_ids= too.")
    state = Opaque(native).map(torch.clone if route.in_place else lambda tensor: tensor)
    return Past(_tokens(None, None, input_ids, attention_mask, state.tensors()[0].device), state)


def is_empty(native: Any) -> bool:
    """A cache object that no model has filled yet."""
    return hasattr(native, "get_seq_length") and not any(t.dim() > 1 and t.numel() for t in trees.tensors(native))


def _folded_batch(native: Any, profile: Profile) -> int | None:
    heads = profile.geometry.heads
    if profile.route.layout is not FOLDED or not heads:
        return None
    return next((len(tensor) // heads for tensor in trees.tensors(native) if tensor.dim() == 3), None)


def _past_from_layers(layers: list[Layer], input_ids: Any, attention_mask: Any) -> Past:
    batch, _, length, _ = layers[0].keys.shape
    for number, layer in enumerate(layers):
        shapes = [list(tensor.shape) for tensor in layer.tensors]
        if (
            len(shapes) != len(layers[0].tensors)
            or any(shape[0] != batch for shape in shapes)
            or any(shape[2] != length for shape in shapes[:2])
        ):
            raise InputError(
                f"Layer {number} has the shapes {shapes}, unlike layer 0's batch {batch} and length {length}."
            )
    tokens = _tokens(batch, length, input_ids, attention_mask, layers[0].keys.device)
    return Past(tokens, Attention(layers) if length else None)


def _tokens(batch: int | None, length: int | None, input_ids: Any, attention_mask: Any, device: torch.device) -> Tokens:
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
