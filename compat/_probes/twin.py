"""A tiny model of a given class, with weights under which a wrong cache shows."""

from __future__ import annotations

import copy
import re
import zlib
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Iterator

import torch
from torch import Tensor

from .._model import configs
from .._model.wrappers import embedding_weight
from .sandbox import AllocationBudget, new_generator, sandbox

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel


@contextmanager
def twin_of(model_class: type, config: PreTrainedConfig) -> Iterator[Any]:
    """Build the twin from a shrunken config. It must also be run inside this context."""
    with sandbox(model_class) as budget:
        yield build_twin(model_class, config, budget)


def build_twin(model_class: type, config: PreTrainedConfig, budget: AllocationBudget) -> PreTrainedModel:
    twin = model_class(copy.deepcopy(config)).cpu().float().eval()
    budget.left, budget.draws = None, 0
    table = embedding_weight(twin)  # tied under names that vary by release
    for name, weight in twin.named_parameters():
        if name.endswith("A_log"):
            weight.fill_(-2.0)  # a slow decay, so that recurrent state remembers the whole prefix
        elif name.endswith(".A"):
            weight.fill_(0.5)  # at zero, all of Doge's tokens tie for its top-k
        elif name.endswith(("dt_bias", "dt_proj.bias")):
            weight.zero_()
        elif weight.dim() > 1 and weight.requires_grad:
            # Under upstream's small initial weights, a lost prefix or a wrong position hardly moves the logits.
            # Each weight follows from its name, so that a twin is the same on every release and under every head.
            label = "tokens" if weight is table else re.sub(rf"^{twin.base_model_prefix}\.", "", name)
            generator = new_generator(zlib.crc32(label.encode()))
            weight.normal_(std=weight.shape[-1] ** -0.5, generator=generator)
        elif weight.dim() == 1 and weight.requires_grad and _may_skip_initialization(model_class):
            weight.fill_(float(not name.endswith("bias")))
    return twin


def _may_skip_initialization(model_class: type) -> bool:
    """Code such as ChatGLM's leaves its weights as empty memory, for a checkpoint to fill."""
    concrete = (owner for owner in model_class.__mro__ if "forward" in vars(owner))
    return not next(concrete).__module__.startswith("transformers.")


def with_smaller_gains(twin: PreTrainedModel) -> PreTrainedModel:
    """With layers that each add less. The norms' gains are what counts: Gemma 3n normalizes every branch."""
    for name, weight in twin.named_parameters():
        if re.search(r"\d\..*norm\.weight$", name):
            weight.mul_(0.3)
    return twin


def buildable_classes(model_class: type) -> list[type]:
    """The class, then each ancestor that has the same `forward`: a subclass may need arguments of its own."""
    forward = getattr(model_class, "forward", None)
    return [owner for owner in model_class.__mro__ if getattr(owner, "forward", None) is forward]


def ordinary_ids(config: PreTrainedConfig, rows: int, width: int) -> Tensor:
    """Token ids with no special meaning."""
    text = configs.text_config(config)
    special = {
        token
        for owner in (config, text)
        for name, value in configs.stored(owner).items()
        if "_token_i" in name
        for token in (value if isinstance(value, list) else [value])
    }
    size = configs.setting(config, ("vocab_size",)) or 64
    pool = torch.tensor([token for token in range(size) if token not in special])
    return pool[torch.randint(len(pool), (rows, width), generator=new_generator())]
