"""Mixed precision."""

from __future__ import annotations

from functools import partial, wraps
from typing import Any, Callable

import torch
from torch import Tensor

from .._probes.versions import versions
from ..errors import UnsupportedError
from .modes import Unchanged

Function = Callable[..., Any]
_CUDA_AMP: Any = getattr(torch.cuda, "amp", None)  # with autocast from 1.6


def autocast(
    device_type: str, dtype: torch.dtype | None = None, enabled: bool = True, cache_enabled: bool | None = None
) -> Any:
    """`torch.autocast`, which raises where torch would only warn and compute in full precision.

    Args:
        device_type: Such as "cuda" or "cpu".
        dtype: The reduced precision. By default torch's own for the device.
        enabled: False switches autocast off, which works on every release.
        cache_enabled: Whether weights are cast only once.

    Returns:
        A context manager and decorator.

    Raises:
        UnsupportedError: This torch has no autocast for the device or the dtype.
    """
    if not enabled:
        return _switched_off(device_type)
    asked = f"autocast on {device_type!r}" + (f" to {dtype}" if dtype else "")
    if not hasattr(torch, "autocast"):
        has_device = device_type == "cuda" and _has_cuda_amp() and torch.cuda.is_available()
        if has_device and dtype in (None, torch.float16) and cache_enabled is not False:
            return _CUDA_AMP.autocast()
        raise UnsupportedError(f"torch {versions.torch} has no {asked}. Use torch 1.10 or later.")
    if device_type == "cpu" and dtype == torch.float16 and not _casts_to_half_on_cpu():
        raise UnsupportedError(f"torch {versions.torch} has no {asked}. Use bfloat16, or torch 2.2 or later.")
    # torch 1.10 reads None as a value, not as the default.
    options = {name: value for name, value in (("dtype", dtype), ("cache_enabled", cache_enabled)) if value is not None}
    if not _has_autocast_for(device_type):
        raise UnsupportedError(f"torch {versions.torch} has no {asked}.")
    context = torch.autocast(device_type, **options)  # type: ignore[arg-type]
    # For a dtype or a device that it lacks, torch warns and switches itself off.
    if not context._enabled:
        raise UnsupportedError(f"torch {versions.torch} has no {asked} here, and would compute in full precision.")
    return context


def _has_cuda_amp() -> bool:
    return hasattr(_CUDA_AMP, "autocast")


def _has_autocast_for(device_type: str) -> bool:
    is_available = getattr(getattr(torch, "amp", None), "is_autocast_available", None)
    return bool(is_available(device_type)) if is_available else device_type in ("cpu", "cuda", "xpu", "hpu", "xla")


def _casts_to_half_on_cpu() -> bool:
    try:
        torch.ones(1, 1, dtype=torch.float16, device="cpu").mm(torch.ones(1, 1, dtype=torch.float16, device="cpu"))
    except RuntimeError:  # "not implemented for 'Half'"
        return False
    return True


def _switched_off(device_type: str) -> Any:
    if hasattr(torch, "autocast"):
        return torch.autocast(device_type, enabled=False) if _has_autocast_for(device_type) else Unchanged()
    return _CUDA_AMP.autocast(False) if device_type == "cuda" and _has_cuda_amp() else Unchanged()


def custom_fwd(fwd: Function | None = None, *, device_type: str, cast_inputs: torch.dtype | None = None) -> Any:
    """Decorate the `forward` of an autograd function, so that it follows autocast.

    Args:
        fwd: The function, unless this is called to make a decorator.
        device_type: The device whose autocast it follows.
        cast_inputs: Under autocast, cast its tensors to this dtype and run it with autocast off.

    Returns:
        The decorated function, or a decorator.

    Raises:
        UnsupportedError: torch is before 2.4, and the device is neither "cpu" nor "cuda".
    """
    if fwd is None:
        return partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)
    if _has_device_decorators():
        return torch.amp.custom_fwd(fwd, device_type=device_type, cast_inputs=cast_inputs)
    if device_type == "cuda" and _has_cuda_amp():
        return _CUDA_AMP.custom_fwd(fwd, cast_inputs=cast_inputs)
    _require_cpu(device_type)

    @wraps(fwd)
    def forward(context: Any, *args: object) -> object:
        dtype = _cpu_autocast_dtype()
        context.compat_autocast_dtype = None if cast_inputs else dtype
        if dtype is None or cast_inputs is None:
            return fwd(context, *args)
        with autocast("cpu", enabled=False):
            return fwd(context, *_cast(args, cast_inputs))

    return forward


def custom_bwd(bwd: Function | None = None, *, device_type: str) -> Any:
    """Decorate the `backward` of an autograd function, so that it runs under the autocast that its `forward` had.

    Args:
        bwd: The function, unless this is called to make a decorator.
        device_type: As for `custom_fwd`.

    Returns:
        The decorated function, or a decorator.

    Raises:
        UnsupportedError: torch is before 2.4, and the device is neither "cpu" nor "cuda".
    """
    if bwd is None:
        return partial(custom_bwd, device_type=device_type)
    if _has_device_decorators():
        return torch.amp.custom_bwd(bwd, device_type=device_type)
    if device_type == "cuda" and _has_cuda_amp():
        return _CUDA_AMP.custom_bwd(bwd)
    _require_cpu(device_type)

    @wraps(bwd)
    def backward(context: Any, *gradients: object) -> object:
        dtype = context.compat_autocast_dtype
        with autocast("cpu", dtype, enabled=dtype is not None):
            return bwd(context, *gradients)

    return backward


def _has_device_decorators() -> bool:
    return hasattr(getattr(torch, "amp", None), "custom_fwd")


def _require_cpu(device_type: str) -> None:
    """Or CUDA on a torch with no autocast, where there is nothing to follow."""
    if device_type not in ("cpu", "cuda"):
        raise UnsupportedError(f"torch {versions.torch} cannot follow autocast on {device_type!r}. Use 2.4 or later.")


def _cpu_autocast_dtype() -> torch.dtype | None:
    is_on = hasattr(torch, "autocast") and torch.is_autocast_cpu_enabled()
    return torch.get_autocast_cpu_dtype() if is_on else None


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor):
        is_eligible = value.is_floating_point() and value.device.type == "cpu" and value.dtype != torch.float64
        return value.to(dtype) if is_eligible else value
    if isinstance(value, dict):
        return {key: _cast(item, dtype) for key, item in value.items()}
    return type(value)(_cast(item, dtype) for item in value) if type(value) in (list, tuple) else value
