"""The AdamW that transformers had until 4.50."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterable

import torch
from torch import Tensor

from ...errors import InputError


class AdamW(torch.optim.Optimizer):
    """Unlike torch's, it adds `eps` before the bias correction, decays after the update, and by default not at all.

    Its state has the old keys, so a saved optimizer resumes.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        correct_bias: bool = True,
        no_deprecation_warning: bool = False,
    ) -> None:
        if lr < 0 or eps < 0 or not all(0 <= beta < 1 for beta in betas):
            raise InputError(f"AdamW needs lr >= 0, eps >= 0 and betas in [0, 1), not {lr}, {eps} and {betas}.")
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "correct_bias": correct_bias}
        super().__init__(params, settings)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._update(weight, weight.grad, group)
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        if gradient.is_sparse:
            raise RuntimeError("AdamW takes no sparse gradients. Use torch.optim.SparseAdam.")
        state = self.state[weight]
        if not state:
            state.update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
        state["step"] += 1
        (first, second), rate = group["betas"], group["lr"]
        mean = state["exp_avg"].mul_(first).add_(gradient, alpha=1 - first)
        mean_square = state["exp_avg_sq"].mul_(second).addcmul_(gradient, gradient, value=1 - second)
        if group["correct_bias"]:
            rate = rate * math.sqrt(1 - second ** state["step"]) / (1 - first ** state["step"])
        weight.addcdiv_(mean, mean_square.sqrt() + group["eps"], value=-rate)
        if group["weight_decay"] > 0:
            weight.add_(weight, alpha=-group["lr"] * group["weight_decay"])
