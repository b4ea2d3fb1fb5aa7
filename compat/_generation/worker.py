"""A generation on a thread of its own, which takes a step only while its reader is waiting for one."""

from __future__ import annotations

import contextvars
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from queue import SimpleQueue
from typing import Any, Callable, ContextManager, Optional, Tuple

import torch
from torch import Tensor

from .generate import run
from .openmp import release_idle_team
from .output import GenerateOutput
from .override import OverrideCall
from .plan import Plan

Chunk = Optional[Tuple[Tensor, Tensor]]  # tokens and their mask; None at the end


class _StreamClosed(BaseException):
    """Not an Exception, so that nothing in the model or in upstream takes it for an error to handle."""


class Worker:
    def __init__(self, plan: Plan | OverrideCall) -> None:
        self.result: GenerateOutput | None = None
        self._requests: SimpleQueue[Future[Chunk] | None] = SimpleQueue()
        self._is_on_cpu = plan.device.type == "cpu"
        arguments = (self._work, plan, _modes_of_this_thread())
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=arguments, name="compat-stream", daemon=True
        )

    def request(self) -> Future[Chunk]:
        answer: Future[Chunk] = Future()
        answer.set_running_or_notify_cancel()  # a cancelled reader must not lose the chunk
        self._requests.put(answer)
        if self._thread.ident is None:
            if self._is_on_cpu:
                release_idle_team()
            self._thread.start()
        return answer

    def stop(self) -> None:
        """Wait for the step in progress, if there is one, and end the thread."""
        self._requests.put(None)
        if self._thread.ident not in (None, threading.get_ident()):
            self._thread.join()

    def _work(self, plan: Plan | OverrideCall, modes: list[Callable[[], ContextManager[Any]]]) -> None:
        waiting = self._requests.get()

        def hand_over(tokens: Tensor, mask: Tensor) -> None:
            nonlocal waiting
            assert waiting is not None
            waiting.set_result((tokens, mask))
            waiting = self._requests.get()
            if waiting is None:
                raise _StreamClosed

        try:
            with ExitStack() as stack:
                for mode in modes:
                    stack.enter_context(mode())
                self.result = run(plan, hand_over)
        except BaseException as error:  # noqa: BLE001 - it is raised again in the reader's thread
            if waiting is not None:
                waiting.set_exception(error)
        else:
            assert waiting is not None
            waiting.set_result(None)


def _modes_of_this_thread() -> list[Callable[[], ContextManager[Any]]]:
    """What torch keeps for each thread. Gradients are off in any case, as in upstream's `generate`."""
    modes: list[Callable[[], ContextManager[Any]]] = []
    if getattr(torch, "is_inference_mode_enabled", bool)():
        modes.append(torch.inference_mode)
    modes += [partial(torch.autocast, kind, dtype) for kind, dtype in _autocasts()]
    if not hasattr(torch, "autocast") and getattr(torch, "is_autocast_enabled", bool)():  # torch 1.6 to 1.9
        modes.append(torch.cuda.amp.autocast)
    default_device = torch.empty(0).device
    if default_device.type != "cpu" and hasattr(default_device, "__enter__"):
        modes.append(lambda: default_device)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        modes += [
            partial(torch.cuda.device, torch.cuda.current_device()),
            partial(torch.cuda.stream, torch.cuda.current_stream()),
        ]
    return modes


def _autocasts() -> list[tuple[str, torch.dtype]]:
    if hasattr(torch, "get_autocast_dtype"):  # torch 2.4 added one query for every kind of device
        kinds = [kind for kind in ("cpu", "cuda", "xpu", "mps") if torch.amp.autocast_mode.is_autocast_available(kind)]
        return [(kind, torch.get_autocast_dtype(kind)) for kind in kinds if torch.is_autocast_enabled(kind)]
    if not hasattr(torch, "autocast"):
        return []
    on_cpu = [("cpu", torch.get_autocast_cpu_dtype())] if torch.is_autocast_cpu_enabled() else []
    return on_cpu + ([("cuda", torch.get_autocast_gpu_dtype())] if torch.is_autocast_enabled() else [])
