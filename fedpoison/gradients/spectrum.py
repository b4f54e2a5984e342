"""The direction in which rows vary most, from their pairwise distances alone."""

import numpy as np
import torch
from scipy.sparse.linalg import eigsh
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.magnitudes import separations

_DIRECT = 200  # rows up to which a whole decomposition is the faster way


def top_projections(gradients: Gradients) -> Tensor:
    """Each row's squared projection on the top direction, where all weigh alike."""
    distances = separations(gradients).cpu().numpy()
    _, projections = top_direction(distances, np.full(len(distances), 1 / len(distances)))
    return torch.from_numpy(projections).to(gradients.device)


def top_direction(distances: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The weighted deviation along it, and each row's squared projection on it.

    `weights` are positive, and sum to 1. Projections are in units of the greatest distance. All is
    in NumPy, whose calls cost far less than PyTorch's on so few numbers.
    """
    if not (unit := float(distances.max())):
        return 0.0, np.zeros_like(weights)
    squares = np.square(distances / unit)
    to_mean = squares @ weights
    centred = (to_mean + to_mean[:, None] - squares - weights @ to_mean) / 2
    roots = np.sqrt(weights)
    value, vector = _top_eigenpair(centred * roots * roots[:, None])
    projections = torch.from_numpy(np.square(centred @ (roots * vector)) / max(value, 1e-300))
    return max(value, 0.0) ** 0.5 * unit, linalg.rounded(projections, bits=16).numpy()


def _top_eigenpair(matrix: np.ndarray) -> tuple[float, np.ndarray]:
    if (count := len(matrix)) <= _DIRECT:
        values, vectors = np.linalg.eigh(matrix)
        return float(values[-1]), vectors[:, -1]
    start = np.random.default_rng(0).standard_normal(count)
    values, vectors = eigsh(matrix, k=1, which="LA", v0=start)
    return float(values[0]), vectors[:, 0]
