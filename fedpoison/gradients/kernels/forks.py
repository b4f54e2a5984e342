"""Keeps a forked process working, as those of `multiprocessing.Pool` and `DataLoader` are.

A child does not get its parent's threads, but GNU OpenMP waits for them. So they are stopped
before a fork, and each side starts new ones when it needs them. That is enough for PyTorch. Numba
ends a child that uses its threads at all, so there the kernels run on one.
"""

import ctypes
import os

threads_lost = False

_PAUSE_SOFT = 1


def _stop_threads() -> None:
    if pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
        pause(_PAUSE_SOFT)


def _note_loss() -> None:
    global threads_lost
    threads_lost = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_threads, after_in_child=_note_loss)
