"""Clustering of a round's few points, on the CPU.

These run in every round, where a library's call would cost more than all the rest of a rule.
"""

import math

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import linalg

_SHIFTS = 300


def majority_cluster(distances: Tensor) -> Tensor:
    """Join pairs in order of distance, and mark the first group to hold over half of the points.

    Pairs at one distance are joined at once. This is HDBSCAN's cluster, with `min_samples` = 1,
    `min_cluster_size` = ⌊n/2⌋ + 1 and a single cluster allowed.
    """
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import

    n = len(distances)
    if n == 1:
        return distances.new_ones(1, dtype=torch.bool)
    pairs = linalg.rounded(distances.cpu(), bits=20).numpy()[np.triu_indices(n, 1)]
    joins = linkage(pairs, "single")
    height = joins[joins[:, 3] > n // 2, 2].min()
    groups = fcluster(joins, height, "distance")
    return torch.from_numpy(groups == np.bincount(groups).argmax()).to(distances.device)


def bandwidth(points: np.ndarray) -> float:
    """The mean radius about a point that holds half of the points, as scikit-learn estimates it."""
    half = max(1, len(points) // 2)
    return float(np.sort(_distances(points, points))[:, half - 1].mean())


def mean_shift(points: np.ndarray, radius: float) -> np.ndarray:
    """Each point's cluster, densest first, or −1 if no centre is within `radius` of it.

    As scikit-learn's `MeanShift` with `bin_seeding` and without `cluster_all`.
    """
    cells = np.unique(np.round(points / radius), axis=0)
    modes = []
    for centre in cells * radius if len(cells) < len(points) else points:
        for _ in range(_SHIFTS + 1):
            near = points[np.linalg.norm(points - centre, axis=1) <= radius]
            centre, before = near.mean(0), centre
            if np.linalg.norm(centre - before) <= 1e-3 * radius:
                break
        modes.append((len(near), tuple(centre)))
    centres: list[tuple[float, ...]] = []
    for _, mode in sorted(modes, reverse=True):
        if all(math.dist(mode, denser) > radius for denser in centres):
            centres.append(mode)
    distances = _distances(points, np.array(centres))
    return np.where(distances.min(1) <= radius, distances.argmin(1), -1)


def two_means(values: np.ndarray) -> tuple[np.ndarray, float]:
    """The least squared errors of one cluster and of two, and the last number of the lower one.

    On a line two clusters are the two sides of a cut, so every choice can be tried.
    """
    ordered, below = np.sort(values), np.arange(1, len(values))
    centred = ordered - ordered.mean()
    whole = centred @ centred
    explained = centred.cumsum()[:-1] ** 2 * (1 / below + 1 / below[::-1])
    left = max(whole - explained.max(), 1e-15 * whole)  # or rounding could make it negative
    return np.array([whole, left]), ordered[explained.argmax()]


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points[:, None] - others, axis=2)
