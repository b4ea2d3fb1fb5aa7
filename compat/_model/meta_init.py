"""Running a model's `__init__` with real buffers, and no memory for its weights."""

from __future__ import annotations

import threading
from contextlib import contextmanager
from typing import Any, Iterator

import torch
from torch import nn


@contextmanager
def parameters_on_meta() -> Iterator[None]:
    """Tensors are made on the CPU, but a parameter goes to the meta device as it is registered. Needs torch 2.0."""
    thread = threading.get_ident()

    def to_meta(module: nn.Module, name: str, weight: nn.Parameter | None) -> Any:
        if weight is None or weight.is_meta or threading.get_ident() != thread:
            return None
        return nn.Parameter(weight.detach().to("meta"), weight.requires_grad)

    with torch.device("cpu"), nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield
