"""From what a caller has to `Gradients`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.dense import Dense


def as_gradients(vectors: Any) -> Gradients:
    """A tensor, an array or a list of rows, copied only if need be. Integers become float64."""
    if isinstance(vectors, Gradients):
        return vectors
    if isinstance(vectors, Tensor):
        rows = vectors
    elif isinstance(vectors, list | tuple) and vectors and isinstance(vectors[0], Tensor):
        rows = torch.stack(vectors)
    else:
        rows = torch.from_numpy(np.require(vectors, requirements=["C", "W"]))
    if rows.ndim != 2 or not rows.shape[1] or rows.is_complex():
        raise ConfigError(f"expected (n, d) real numbers, not {tuple(rows.shape)} of {rows.dtype}")
    return Dense(rows if rows.is_floating_point() else rows.double())
