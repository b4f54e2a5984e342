"""Checks of what an attack returns."""

from collections.abc import Set
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Data, Samples, Task
from fedpoison.errors import ClientError
from fedpoison.gradients import Dense, Gradients, Repeated


def rows(sent: Any, poisons: int, parameters: Tensor) -> Gradients:
    """What an attack sends, as a row for each attacker."""
    (dim,) = parameters.shape
    shapes = [(dim,), (poisons, dim)]
    if not isinstance(sent, Tensor | np.ndarray | Gradients) or tuple(sent.shape) not in shapes:
        found = f"shape {tuple(sent.shape)}" if hasattr(sent, "shape") else type(sent).__name__
        raise ClientError(f"it returned {found}, not a tensor of shape {shapes[0]} or {shapes[1]}")
    if isinstance(sent, Gradients):
        return sent
    tensor = (sent if isinstance(sent, Tensor) else torch.as_tensor(sent)).to(parameters)
    return Repeated(tensor, poisons) if tensor.ndim == 1 else Dense(tensor)


def samples(made: Any, given: Samples) -> Samples:
    """An attack's poisoned data, which must have the shapes of those it was given."""
    if not isinstance(made, Samples):
        raise ClientError(f"`data` returned {type(made).__name__}, not Samples(inputs, labels)")
    found, wanted = ((tuple(s.inputs.shape), tuple(s.labels.shape)) for s in (made, given))
    if found != wanted:
        raise ClientError(f"`data` returned inputs and labels of shapes {found}, not {wanted}")
    return Samples(made.inputs, made.labels.to(given.labels.dtype))


def inverted(made: Any, counts: Set[int], data: Data) -> Samples:
    """An inversion's data, which must be valid ones, in one of these counts."""
    if not isinstance(made, Samples):
        raise ClientError(f"`invert` returned {type(made).__name__}, not Samples(inputs, labels)")
    found = tuple(made.inputs.shape), tuple(made.labels.shape)
    if found not in [((count, data.width), (count, *data.label_shape)) for count in counts]:
        raise ClientError(
            f"`invert` returned inputs and labels of shapes {found}, not "
            f"{' or '.join(map(str, sorted(counts)))} data with {data.width} features each"
        )
    labels = made.labels
    wrong = (labels < 0) | (labels >= (data.classes or 0)) | (labels % 1 != 0)
    if data.classes and not data.label_shape and wrong.any():
        raise ClientError(f"`invert` returned the label {labels[wrong][0]:g}, which is no class")
    return Samples(made.inputs, labels.long() if data.task == Task.CLASSES else labels.double())
