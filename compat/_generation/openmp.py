"""Releasing a thread's idle OpenMP workers, so that another thread gets the cores."""

from __future__ import annotations

import ctypes
from functools import lru_cache
from typing import Callable

import torch

_SOFT = 1


def release_idle_team() -> None:
    """End the calling thread's OpenMP helpers. Its next parallel operation starts them again.

    GNU OpenMP gives each thread a team. While they outnumber the cores, it puts a team to sleep after every
    operation, which makes a model on the CPU 5 to 20% slower.
    """
    pause = _pause() if torch.get_num_threads() > 1 else None
    if pause is not None:
        pause(_SOFT)


@lru_cache(maxsize=None)
def _pause() -> Callable[[int], int] | None:
    """None for the runtimes of Intel and LLVM, whose threads share one pool, and for GNU's from before OpenMP 5."""
    linked = ctypes.CDLL(torch._C.__file__)
    is_gnu = hasattr(linked, "GOMP_parallel") and not hasattr(linked, "kmp_set_blocktime")
    return getattr(linked, "omp_pause_resource_all", None) if is_gnu else None
