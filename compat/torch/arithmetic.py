"""Division that rounds down. Before 1.13, `//` and `torch.floor_divide` round toward zero."""

from __future__ import annotations

import torch
from torch import Tensor


def floor_divide(input: Tensor | float, other: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """Divide and round down, as Python's `//` does. It is exact for integers.

    Args:
        input: The dividend.
        other: The divisor.
        out: A tensor to write the result to.

    Returns:
        The quotient.

    Raises:
        RuntimeError: An integer is divided by zero.
    """
    if hasattr(torch, "tile"):  # rounding_mode came with tile, in 1.8
        return torch.div(input, other, rounding_mode="floor", out=out)
    dtype = torch.result_type(input, other)
    device = next((operand.device for operand in (input, other) if isinstance(operand, Tensor)), None)
    operands = (torch.as_tensor(operand, dtype=dtype, device=device) for operand in (input, other))
    quotient = _floor_divide(*torch.broadcast_tensors(*operands))  # type: ignore[no-untyped-call]
    return quotient if out is None else out.resize_(quotient.shape).copy_(quotient)


def _floor_divide(dividend: Tensor, divisor: Tensor) -> Tensor:
    if dividend.is_floating_point():
        remainder = torch.fmod(dividend, divisor)
        toward_zero = ((dividend - remainder) / divisor).round()
    elif bool((divisor == 0).any()):
        raise RuntimeError("ZeroDivisionError")  # as later releases do; these would end the process
    else:
        toward_zero = dividend // divisor
        remainder = dividend - toward_zero * divisor
    quotient = toward_zero - ((remainder != 0) & ((remainder < 0) != (divisor < 0))).to(dividend.dtype)
    return torch.where(divisor == 0, dividend / divisor, quotient) if dividend.is_floating_point() else quotient
