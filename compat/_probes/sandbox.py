"""Where a twin is built and run: with random numbers of its own, and a cap on its size."""

from __future__ import annotations

import random
import re
import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Callable, ContextManager, Iterator

import numpy
import torch

MAX_ELEMENTS = 64_000_000

_ALLOCATORS = frozenset({"empty", "zeros", "ones", "full", "rand", "randn"})
_DRAWS = frozenset(
    {"bernoulli", "bernoulli_", "exponential_", "multinomial", "normal", "normal_", "rand", "randint", "randn"}
    | {"random_", "randperm", "uniform_", "kaiming_uniform_"}
)


class TooLarge(Exception):
    """The shrunken config still asks for more than a twin may take."""


class AllocationBudget:
    """What a twin may still allocate, and how many random draws it has made."""

    left: int | None = MAX_ELEMENTS  # tensor elements; None for no limit
    draws = 0
    mode: ContextManager[object] | None = None

    @contextmanager
    def unwatched(self) -> Iterator[None]:
        """Stop intercepting torch calls if none has drawn a random number so far. That saves a third of the time."""
        with ExitStack() as stack:
            if self.mode is not None and not self.draws:
                self.mode.__exit__(None, None, None)
                stack.callback(self.mode.__enter__)
            yield


def new_generator(seed: int = 0) -> torch.Generator:
    generator = torch.Generator()
    generator.manual_seed(seed)
    return generator


@contextmanager
def sandbox(model_class: type) -> Iterator[AllocationBudget]:
    """A meta device would spare the random state too, but lose the buffers that `__init__` computes."""
    budget = AllocationBudget()
    with ExitStack() as stack:
        if hasattr(getattr(torch, "overrides", None), "TorchFunctionMode") and hasattr(torch.device, "__enter__"):
            budget.mode = stack.enter_context(_private_mode(budget))
        else:
            # torch 1.x cannot redirect one thread's draws, so there `probe(model)` must come before threads.
            stack.enter_context(torch.random.fork_rng(devices=[]))
        # To 4.30, a model with LayerDrop draws from `random` even in evaluation.
        if any(getattr(sys.modules.get(owner.__module__), "random", None) is random for owner in model_class.__mro__):
            stack.callback(random.setstate, random.getstate())
        if any(re.search("big_?bird", owner.__module__) for owner in model_class.__mro__):  # it seeds NumPy
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield budget


def _private_mode(budget: AllocationBudget) -> torch.overrides.TorchFunctionMode:
    generator = new_generator()

    class PrivateMode(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self,
            func: Callable[..., Any],
            types: object,
            args: tuple[Any, ...] = (),
            kwargs: dict[str, Any] | None = None,
        ) -> object:
            name, kwargs = getattr(func, "__name__", ""), kwargs or {}
            if name in _ALLOCATORS and budget.left is not None:
                budget.left -= func(*args, **{**kwargs, "device": "meta"}).numel()
                if budget.left < 0:
                    raise TooLarge(f"it needs more than {MAX_ELEMENTS:,} numbers")
            if name in _DRAWS and kwargs.get("generator") is None:
                budget.draws += 1
                if getattr(func, "__module__", "") == "torch.nn.init" and "generator" not in kwargs:
                    return kwargs["tensor"].detach().zero_()  # these take no generator before torch 2.2
                kwargs = {**kwargs, "generator": generator}
            return func(*args, **kwargs)

    return PrivateMode()
