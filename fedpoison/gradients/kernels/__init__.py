"""Compiled CPU loops. Each gives the same bits with any number of threads."""

from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract"}


def serve(tensor: Tensor) -> bool:
    """Whether these kernels can read the tensor; if not, PyTorch does the work."""
    return tensor.device.type == "cpu" and tensor.dtype in (torch.float32, torch.float64)


def call(kernel: Callable[..., Any], *arguments: Any) -> Tensor:
    """Run a kernel on tensors, with as many threads as PyTorch may use."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    arrays = (a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments)
    result = kernel(*arrays)
    # The two libraries share one OpenMP runtime, whose thread count Numba sets as it starts.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return torch.from_numpy(result)
