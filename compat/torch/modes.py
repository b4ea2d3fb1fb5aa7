"""Inference mode and the default device."""

from __future__ import annotations

from contextlib import ContextDecorator, nullcontext
from typing import Any, Callable, ContextManager, overload

import torch

from .._probes.versions import versions
from ..errors import UnsupportedError


class Unchanged(ContextDecorator, nullcontext):  # type: ignore[type-arg]
    """A context manager and decorator for a mode that is already in force."""


def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    """`torch.inference_mode`. Before torch 1.9 it only switches gradients.

    Args:
        mode: Whether to switch it on; or a function, when it decorates without parentheses.

    Returns:
        A context manager and decorator, or the decorated function.
    """
    if callable(mode):
        return inference_mode()(mode)
    if hasattr(torch, "inference_mode"):
        return torch.inference_mode(mode)
    return torch.no_grad() if mode else torch.enable_grad()


@overload
def default_device(device: None = None) -> torch.device: ...
@overload
def default_device(device: torch.device | str | int) -> ContextManager[Any]: ...
def default_device(device: torch.device | str | int | None = None) -> Any:
    """Read or change the device on which new tensors are made.

    Args:
        device: The device to change to.

    Returns:
        Without `device`, the current one. With it, a context manager.

    Raises:
        UnsupportedError: torch is before 2.0, and `device` is not the current one.
    """
    if device is None:
        return torch.empty(0).device  # get_default_device, from 2.3, misses a `with` block on some releases
    wanted = torch.device(device)
    if hasattr(wanted, "__enter__"):
        return wanted
    if torch.empty(0).device != wanted:
        raise UnsupportedError(
            f"torch {versions.torch} cannot make {wanted} the default device. Name the device, or use torch 2.0."
        )
    return nullcontext(wanted)
