"""Compiled loops. Those for the CPU give the same bits with any number of threads."""

import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract"}

_FLOATS = (torch.float32, torch.float64)
_told = threading.local()


def serve(tensor: Tensor) -> bool:
    """Whether the Numba kernels can read the tensor."""
    return tensor.is_cpu and tensor.dtype in _FLOATS


def triton_serves(tensor: Tensor) -> bool:
    return tensor.is_cuda and tensor.dtype in _FLOATS and _has_triton()


@cache
def _has_triton() -> bool:
    return find_spec("triton") is not None and torch.cuda.get_device_capability() >= (8, 0)


def array(tensor: Tensor) -> np.ndarray:
    """The same memory. A small round is mostly views and checks, which cost less in NumPy."""
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def call(kernel: Callable[..., Any], *arguments: Any) -> np.ndarray:
    """Run a Numba kernel on arrays, with as many threads as PyTorch may use."""
    threads = torch.get_num_threads()
    if getattr(_told, "threads", None) != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        _told.threads = threads
    result = kernel(*(np.ascontiguousarray(a) if type(a) is np.ndarray else a for a in arguments))
    # The two libraries share one OpenMP runtime, whose thread count Numba sets as it starts.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return result
