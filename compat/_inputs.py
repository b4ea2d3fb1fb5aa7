"""The forms that `inputs` may take, brought to one."""

from __future__ import annotations

from typing import Any, Dict, Mapping, Sequence, Union

import torch
from torch import Tensor

from .errors import InputError

IdsLike = Union[Tensor, Sequence[int], Sequence[Sequence[int]]]
InputsLike = Union[IdsLike, Mapping[str, Any]]

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_PER_TOKEN_INTEGERS = ("input_ids", "token_type_ids", "position_ids", "decoder_input_ids")
_PER_TOKEN = frozenset({*_PER_TOKEN_INTEGERS, "attention_mask", "decoder_attention_mask"})


class Inputs(Dict[str, Any]):
    """A plain dict of model inputs that can be moved to a device."""

    def to(self, device: torch.device | str | int) -> Inputs:
        """A new dict with every tensor on `device`."""
        return moved_in_place(Inputs(self), device)


def moved_in_place(named: Inputs, device: torch.device | str | int | None) -> Inputs:
    for name, item in named.items():
        if isinstance(item, Tensor) and device is not None and item.device != device:
            named[name] = item.to(device)
    return named


def as_inputs(inputs: InputsLike) -> Inputs:
    """Bring any form of inputs to the dict that `encode` gives.

    Args:
        inputs: A tensor of ids, a list of ids, a list of such lists, or a mapping that has `input_ids`.

    Returns:
        2-D `input_ids` and `attention_mask`, and a mapping's other entries. Short rows are padded on the right.

    Raises:
        InputError: There are no ids, they are not integers, or the mask does not fit them.
    """
    named = named_inputs(inputs)
    if "input_ids" not in named:
        raise InputError(f"inputs has no 'input_ids'; its keys are {sorted(named)}.")
    if "attention_mask" not in named:
        named["attention_mask"] = torch.ones_like(named["input_ids"])
    (rows, width), mask_shape = named["input_ids"].shape, named["attention_mask"].shape
    # A wider mask covers a cache too.
    if mask_shape[0] != rows or mask_shape[1] < width:
        raise InputError(f"attention_mask has the shape {list(mask_shape)}, but input_ids has [{rows}, {width}].")
    return named


def named_inputs(inputs: InputsLike | None, **keywords: object) -> Inputs:
    """`inputs` and `keywords` as one dict of tensors, with a mask only where one was given or is needed."""
    if isinstance(inputs, Tensor) and _PER_TOKEN.isdisjoint(keywords):  # each step of a decoding loop
        named = Inputs(input_ids=as_ids(inputs, "input_ids"))
        for name, item in keywords.items():
            if item is not None:
                named[name] = item
        return named
    named = Inputs()
    if isinstance(inputs, Mapping):
        named.update((name, item) for name, item in inputs.items() if item is not None)
    elif inputs is not None:
        named["input_ids"] = inputs
    for name, item in keywords.items():
        if item is not None:
            if name in named:
                raise InputError(f"{name} was given twice: in inputs and as a keyword.")
            named[name] = item

    for prefix in ("", "decoder_"):
        ids, mask = prefix + "input_ids", prefix + "attention_mask"
        if ids in named and _is_ragged(named[ids]):
            own_mask = [[1] * len(row) for row in named[ids]]
            if mask in named and _lengths(named[mask]) != _lengths(own_mask):
                raise InputError(f"The rows of {ids} differ in length, so each row of {mask} must match its row.")
            named.setdefault(mask, own_mask)
        if mask in named:
            named[mask] = as_mask(named[mask], mask)
    for name in _PER_TOKEN_INTEGERS:
        if name in named:
            named[name] = as_ids(named[name], name)
    return named


def as_ids(value: object, name: str) -> Tensor:
    """A 2-D int64 tensor."""
    ids = _as_rows(value, name)
    if ids.dtype == torch.int64:
        return ids
    if ids.dtype not in _INTEGERS and ids.numel():
        raise InputError(f"{name} must hold integers, but its dtype is {ids.dtype}.")
    return ids.long()


def as_mask(value: object, name: str) -> Tensor:
    """A 2-D int64 tensor of zeros and ones."""
    mask = _as_rows(value, name)
    if mask.dtype != torch.bool and not torch.equal(mask, mask.ne(0).to(mask.dtype)):
        raise InputError(f"{name} must hold only 1 (a real token) and 0 (padding).")
    return mask.long()


def as_tensor(value: Any, name: str, padding: int = 0) -> Tensor:
    """A tensor from a tensor, an array or nested lists, with short rows filled by `padding`."""
    if isinstance(value, Tensor):
        return value
    rows = isinstance(value, (list, tuple)) and len(value) > 0
    if isinstance(value[0] if rows else value, str):
        raise InputError(f"{name} holds text, not token ids. Pass the text through compat.encode first.")
    if rows:
        value = [row.tolist() if hasattr(row, "tolist") else row for row in value]
    if _is_ragged(value):
        width = max(_lengths(value))
        value = [list(row) + [padding] * (width - len(row)) for row in value]
    try:
        return torch.tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor, a list of numbers or a list of such lists: {error}") from error


def _as_rows(value: object, name: str) -> Tensor:
    rows = value if isinstance(value, Tensor) else as_tensor(value, name)
    if rows.dim() == 2:
        return rows
    if rows.dim() == 1:
        return rows[None]
    raise InputError(f"{name} must have the shape [length] or [batch, length], not {list(rows.shape)}.")


def _lengths(value: object) -> list[int]:
    """The length of each row, or nothing if `value` is not a list of rows."""
    if not isinstance(value, (list, tuple)):
        return []
    are_rows = all(isinstance(row, (list, tuple)) or len(getattr(row, "shape", ())) == 1 for row in value)
    return [len(row) for row in value] if are_rows else []


def _is_ragged(value: object) -> bool:
    return len(set(_lengths(value))) > 1
