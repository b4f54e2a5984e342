"""Compiled loops. Those for the CPU give the same bits with any number of threads."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients.kernels import forks

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract"}

_FLOATS = (torch.float32, torch.float64)
_told = threading.local()
_without_triton: set[torch.device] = set()


def serve(tensor: Tensor) -> bool:
    """Whether the Numba kernels can read the tensor."""
    return tensor.is_cpu and tensor.dtype in _FLOATS


def triton_serves(tensor: Tensor) -> bool:
    return tensor.is_cuda and tensor.dtype in _FLOATS and tensor.device not in _without_triton


def give_up_triton(device: torch.device, error: Exception) -> None:
    """It may be absent, lack a C compiler, or not know the card."""
    _without_triton.add(device)
    cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
    message = f"Triton cannot run on {device}, so PyTorch's slower sort is used ({cause})"
    warnings.warn(message, stacklevel=2)


def array(tensor: Tensor) -> np.ndarray:
    """The same memory. A small round is mostly views and checks, which cost less in NumPy."""
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def call(kernel: Callable[..., Any], *arguments: Any) -> np.ndarray:
    """Run a Numba kernel on arrays, with as many threads as PyTorch may use."""
    threads = torch.get_num_threads()
    if forks.threads_lost:
        kernel = forks.serial(kernel)
    elif getattr(_told, "threads", None) != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        _told.threads = threads
    result = kernel(*[np.ascontiguousarray(a) if type(a) is np.ndarray else a for a in arguments])
    # The two libraries share one OpenMP runtime, whose thread count Numba sets as it starts.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return result
