"""Keeps a forked process working, as those of `multiprocessing.Pool` and `DataLoader` are.

A child does not get its parent's threads, but GNU OpenMP waits for them. So they are stopped
before a fork, and each side starts new ones when it needs them. That is enough for PyTorch. Numba
ends a child that uses its threads at all, so there the kernels run on one.
"""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numba

threads_lost = False

_PAUSE_SOFT = 1


@cache
def serial(kernel: Any) -> Callable[..., Any]:
    """The same loops without threads."""
    source = kernel.py_func
    twin = FunctionType(source.__code__, source.__globals__)
    twin.__qualname__ += "_serial"  # Numba's cache goes by name, and not by options
    return numba.njit(cache=True, fastmath=kernel.targetoptions.get("fastmath", False))(twin)


def _stop_threads() -> None:
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_PAUSE_SOFT)


def _note_loss() -> None:
    global threads_lost
    threads_lost = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_threads, after_in_child=_note_loss)
