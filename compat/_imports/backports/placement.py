"""Where a model's weights are, and which layers go on which device."""

from __future__ import annotations

from itertools import chain
from typing import Any, Mapping, Sequence

import torch
from torch import Tensor, nn

from ...errors import InputError


def _tensors(module: nn.Module) -> list[Tensor]:
    # The copies that DataParallel makes hold their weights as plain attributes.
    attributes = (value for part in module.modules() for value in vars(part).values() if isinstance(value, Tensor))
    return list(module.parameters()) or list(chain(attributes, module.buffers()))


def get_parameter_device(parameter: nn.Module) -> torch.device:
    return _tensors(parameter)[0].device


def get_parameter_dtype(parameter: nn.Module) -> torch.dtype:
    tensors = _tensors(parameter)
    return next((tensor for tensor in tensors if tensor.is_floating_point()), tensors[-1]).dtype


def get_device_map(n_layers: int, devices: Sequence[Any]) -> dict[Any, list[int]]:
    share = -(-n_layers // len(devices))
    starts = range(0, n_layers, share)
    return {device: list(range(start, min(start + share, n_layers))) for device, start in zip(devices, starts)}


def assert_device_map(device_map: Mapping[Any, Sequence[int]], num_blocks: int) -> None:
    placed = sorted(chain.from_iterable(device_map.values()))
    if placed != list(range(num_blocks)):
        raise InputError(f"device_map must place each of the {num_blocks} layers once, but places {placed}.")
