"""Compiled loops. Those for the CPU give the same bits with any number of threads."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_FLOATS = (torch.float32, torch.float64)
_without_triton: set[torch.device] = set()


def serve(tensor: Tensor) -> bool:
    """Whether the Numba kernels can read the tensor."""
    return tensor.is_cpu and tensor.dtype in _FLOATS


def triton_serves(tensor: Tensor) -> bool:
    """Whether the Triton kernel takes this tensor."""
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


def call(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Run a kernel, which takes only contiguous arrays."""
    return kernel(*[np.ascontiguousarray(a) if type(a) is np.ndarray else a for a in arguments])
