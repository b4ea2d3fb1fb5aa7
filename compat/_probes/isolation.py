"""Running an experiment so that the caller's program neither affects it nor notices it."""

from __future__ import annotations

import logging
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, Callable, Iterator, TypeVar

import torch

T = TypeVar("T")
_is_experiment = ContextVar("is_experiment", default=False)


def in_experiment() -> bool:
    """A model's own methods may call compat, and then so do those of its twin."""
    return _is_experiment.get()


def isolated(experiment: Callable[[], T]) -> T:
    """Run it on a thread of its own: autocast, inference mode and the default device all belong to a thread."""

    def run() -> T:
        _is_experiment.set(True)
        with _silence(), torch.no_grad():
            return experiment()

    with ThreadPoolExecutor(1, thread_name_prefix="compat-probe") as pool:
        return pool.submit(run).result()


class _ThisThread:
    """Serves as a log filter and as the message pattern of a warning filter."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self._thread

    def filter(self, record: logging.LogRecord) -> bool:
        return threading.get_ident() != self._thread


@contextmanager
def _silence() -> Iterator[None]:
    """Drop this thread's warnings and log records. `catch_warnings` would drop those of other threads too."""
    this_thread = _ThisThread()
    filters: Any = warnings.filters
    rule = ("ignore", this_thread, Warning, None, 0)
    # A module that the experiment imports brings a new logger, which only the handlers' filters reach.
    known = [item for name, item in list(logging.root.manager.loggerDict.items()) if name.startswith("transformers")]
    loggers = [item for item in known if isinstance(item, logging.Logger)]
    handlers = [handler for logger in (logging.root, *loggers) for handler in logger.handlers]

    def remove_rule() -> None:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(rule)

    with ExitStack() as undo:
        filters.insert(0, rule)
        undo.callback(remove_rule)
        for sink in (*loggers, *handlers):
            sink.addFilter(this_thread)
            undo.callback(sink.removeFilter, this_thread)
        yield
