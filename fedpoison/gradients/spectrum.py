"""The direction in which rows vary most, from their pairwise distances alone."""

import numpy as np
import torch
from scipy.sparse.linalg import eigsh
from torch import Tensor

from fedpoison.gradients import linalg

_DIRECT = 200  # rows up to which a whole decomposition is the faster way


def top_direction(distances: Tensor, weights: Tensor) -> tuple[float, Tensor]:
    """The weighted deviation along it, and each row's squared projection on it.

    `weights` are positive, and sum to 1. Projections are in units of the greatest distance.
    """
    if not (unit := float(distances.max())):
        return 0.0, torch.zeros_like(weights)
    squares = (distances / distances.max()).square_()
    to_mean = squares @ weights
    centred = (to_mean + to_mean[:, None] - squares - weights @ to_mean) / 2
    roots = weights.sqrt()
    value, vector = _top_eigenpair(centred * roots * roots[:, None])
    projections = (centred @ (roots * vector)).square() / max(value, 1e-300)
    return max(value, 0.0) ** 0.5 * unit, linalg.rounded(projections, bits=16)


def _top_eigenpair(matrix: Tensor) -> tuple[float, Tensor]:
    if len(matrix) <= _DIRECT:
        values, vectors = torch.linalg.eigh(matrix)
        return float(values[-1]), vectors[:, -1]
    start = np.random.default_rng(0).standard_normal(len(matrix))
    values, vectors = eigsh(matrix.cpu().numpy(), k=1, which="LA", v0=start)
    return float(values[0]), torch.from_numpy(vectors[:, 0]).to(matrix.device)
