"""The containers that releases have kept plain attention keys and values in."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, Sequence, Tuple

from torch import Tensor

from . import dynamic_cache
from .layer import Layer
from .storage import stack_pair

Tuples = Tuple[Tuple[Tensor, ...], ...]


class Layout(NamedTuple):
    """`read` gives None for a cache of another layout; its second argument is the batch size, if known."""

    name: str
    read: Callable[[Any, int | None], list[Layer] | None]
    write: Callable[[Sequence[Layer]], Any]


def _is_sequence(value: object, item_type: type | tuple[type, ...]) -> bool:
    return isinstance(value, (list, tuple)) and len(value) > 0 and all(isinstance(item, item_type) for item in value)


def _is_rows_of_tensors(native: object, dims: int, sizes: tuple[int, ...]) -> bool:
    if not isinstance(native, (list, tuple)):
        return False
    for entry in native:  # loops, because generators would cost a tiny model's step several percent
        if not isinstance(entry, (list, tuple)) or len(entry) not in sizes:
            return False
        for part in entry:
            if not isinstance(part, Tensor) or part.dim() != dims:
                return False
    return len(native) > 0


def _mergeable(tensor: Tensor) -> Tensor:
    """BART to 4.26 merges batch and heads with `view`, which a row repeated without a copy does not allow."""
    return tensor.contiguous() if tensor.stride(0) == 0 else tensor


def _read_stacked(native: Any, batch: int | None) -> list[Layer] | None:
    if _is_sequence(native, Tensor) and all(entry.dim() == 5 and len(entry) == 2 for entry in native):
        return [Layer(entry[0], entry[1]) for entry in native]
    return None


def _write_stacked(layers: Sequence[Layer]) -> tuple[Tensor, ...]:
    return tuple(stack_pair(layer.keys, layer.values) for layer in layers)


def _read_tuples(native: Any, batch: int | None) -> list[Layer] | None:
    return [Layer(*entry) for entry in native] if _is_rows_of_tensors(native, 4, (2, 4)) else None


def _write_tuples(layers: Sequence[Layer]) -> Tuples:
    if layers[0].cross_keys is None:
        return tuple([layer[:2] for layer in layers])
    return tuple(layer.tensors[:2] + tuple(map(_mergeable, layer.tensors[2:])) for layer in layers)


def _read_transposed(native: Any, batch: int | None) -> list[Layer] | None:
    return [layer.map(_swapped) for layer in _read_tuples(native, batch) or ()] or None


def _write_transposed(layers: Sequence[Layer]) -> Tuples:
    return tuple(layer.map(_swapped).tensors for layer in layers)


def _swapped(tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2)


def _read_folded(native: Any, batch: int | None) -> list[Layer] | None:
    if not batch or not _is_rows_of_tensors(native, 3, (2,)):
        return None
    pairs = [(keys.transpose(1, 2), values) for keys, values in native]
    if any(keys.shape != values.shape or len(keys) % batch for keys, values in pairs):
        return None
    return [Layer(*(part.view(batch, len(part) // batch, *part.shape[1:]) for part in pair)) for pair in pairs]


def _write_folded(layers: Sequence[Layer]) -> Tuples:
    return tuple((layer.keys.flatten(0, 1).transpose(1, 2), layer.values.flatten(0, 1)) for layer in layers)


def _read_fused(native: Any, batch: int | None) -> list[Layer] | None:
    if _is_sequence(native, Tensor) and all(entry.dim() == 3 and entry.shape[2] % 2 == 0 for entry in native):
        return [Layer(*entry[:, None].chunk(2, 3)) for entry in native]
    return None


def _write_fused(layers: Sequence[Layer]) -> list[Tensor]:
    # Two halves of one tensor are joined again without a copy.
    return [stack_pair(layer.keys[:, 0], layer.values[:, 0]).permute(1, 2, 0, 3).flatten(2) for layer in layers]


_DICT_HALVES = ("self", "encoder_decoder")
_DICT_PARTS = ("prev_key", "prev_value")


def _read_dicts(native: Any, batch: int | None) -> list[Layer] | None:
    if not _is_sequence(native, dict) or any(entry.keys() != set(_DICT_HALVES) for entry in native):
        return None
    return [Layer(*(entry[half][part] for half in _DICT_HALVES for part in _DICT_PARTS)) for entry in native]


def _write_dicts(layers: Sequence[Layer]) -> list[dict[str, dict[str, Tensor]]]:
    return [
        {half: dict(zip(_DICT_PARTS, map(_mergeable, layer.tensors[2 * i :]))) for i, half in enumerate(_DICT_HALVES)}
        for layer in layers
    ]


TUPLES = Layout("tuples", _read_tuples, _write_tuples)  # (keys, values), then the cross-attention pair if any
STACKED = Layout("stacked", _read_stacked, _write_stacked)  # GPT-2 to 4.2
DICTS = Layout("dicts", _read_dicts, _write_dicts)  # BART to 4.0
FOLDED = Layout("folded", _read_folded, _write_folded)  # Bloom 4.22 to 4.43: batch and heads share an axis
LAYOUTS = (
    Layout("layers", dynamic_cache.read_layers, dynamic_cache.write),  # DynamicCache from 4.54
    Layout("key_cache", dynamic_cache.read_key_cache, dynamic_cache.write),  # DynamicCache 4.36 to 4.53
    TUPLES,
    Layout("transposed", _read_transposed, _write_transposed),  # Bloom to 4.21: length before heads
    STACKED,
    DICTS,
    FOLDED,
    Layout("fused", _read_fused, _write_fused),  # GPTBigCode to 4.55: one head, keys and values side by side
)


def recognize(
    native: Any, batch: int | None, length: int | None = None, expected: Layout | None = None
) -> tuple[Layout, list[Layer]] | None:
    """The layout of a native cache and its layers, if it holds nothing but every token's keys and values.

    Two layouts differ in the order of their axes alone. They are told apart by `length`, or else by `expected`.
    """
    for layout in (expected, *LAYOUTS) if expected else LAYOUTS:
        layers = layout.read(native, batch)
        if layers and (length is None or all(layer.keys.shape[0:3:2] == (batch, length) for layer in layers)):
            return layout, layers
    return None


def strip_encoder_output(native: Any) -> Any:
    """BART and T5 to 3.0 return (encoder output, cache), but take back the cache alone."""
    if (
        isinstance(native, tuple)
        and len(native) == 2
        and isinstance(native[0], tuple)
        and _is_sequence(native[1], (dict, tuple))
    ):
        return native[1]
    return native
