"""Coordinate-wise order statistics: which kernel takes which gradients."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import kernels, linalg
from fedpoison.gradients.features import Features
from fedpoison.gradients.kernels import counting, network

_NETWORK_ROWS = 256  # a sorting network costs log²n for each value, and counting a constant
_SORT_ENTRIES = 1 << 24


@dataclass(frozen=True)
class Parts:
    """Rows in no order: (matrix, copies) blocks, and at most one (residuals, features) product."""

    blocks: list[tuple[Tensor, int]]
    outer: tuple[Tensor, Features] | None = None


def trimmed_mean(parts: Parts, trim: int) -> Tensor:
    sample = parts.blocks[0][0] if parts.outer is None else parts.outer[0]
    if not kernels.serve(sample):
        return _by_sorting(parts, trim)
    if parts.outer is not None:
        residuals, features = parts.outer
        extras, repeats = _merged(parts.blocks, sample)
        return kernels.call(
            counting.trimmed_mean, residuals.T, features.columns, extras, repeats, trim
        )

    (rows, copies), *others = parts.blocks
    if copies != 1:
        rows, others = rows[:0], parts.blocks
    extras, repeats = _merged(others, sample)
    count = len(rows) + int(repeats.sum())
    if count <= _NETWORK_ROWS:
        sources, pairs = np.arange(len(extras)).repeat(repeats), network.comparators(count)
        return kernels.call(network.trimmed_mean, rows, extras, sources, pairs, trim)
    ones, columns = rows.new_ones(1, len(rows)), linalg.transposed(rows)
    return kernels.call(counting.trimmed_mean, ones, columns, extras, repeats, trim)


def mean_around_median(rows: Tensor, keep: int) -> Tensor:
    count = len(rows)
    if kernels.serve(rows):  # NumPy's sort is vectorised
        values = torch.from_numpy(np.sort(linalg.transposed(rows).numpy())).double()
    else:
        values = rows.T.sort().values.double()
    median = (values[:, (count - 1) // 2] / 2 + values[:, count // 2] / 2)[:, None]
    # The nearest are a window of the sorted values, which slides up while that brings it nearer.
    start = (median - values[:, : count - keep] > values[:, keep:] - median).sum(1, keepdim=True)
    return values.gather(1, start + torch.arange(keep, device=rows.device)).mean(1)


def _merged(blocks: list[tuple[Tensor, int]], like: Tensor) -> tuple[Tensor, np.ndarray]:
    """One matrix, and the number of copies of each of its rows."""
    matrices = [matrix for matrix, _ in blocks] or [like[:0]]
    repeats = [copies for matrix, copies in blocks for _ in range(len(matrix))]
    return torch.cat(matrices) if matrices[1:] else matrices[0], np.array(repeats, np.int64)


def _by_sorting(parts: Parts, trim: int) -> Tensor:
    """The path for any device: write out and sort a bounded number of coordinates at a time."""
    count = sum(len(matrix) * copies for matrix, copies in parts.blocks)
    if parts.outer is None:
        outputs, width = 1, parts.blocks[0][0].shape[1]
    else:
        residuals, features = parts.outer
        outputs, width = residuals.shape[1], features.matrix.shape[1]
        count += len(residuals)

    means = []
    step = max(1, _SORT_ENTRIES // (count * outputs))
    for start in range(0, width, step):
        span = slice(start, start + step)
        pieces = [
            matrix.T.reshape(outputs, width, -1)[:, span].repeat(1, 1, copies)
            for matrix, copies in parts.blocks
        ]
        if parts.outer is not None:
            pieces.append(residuals.T[:, None, :] * features.columns[span])
        kept = torch.cat(pieces, dim=2).sort().values[..., trim : count - trim]
        means.append(kept.mean(2, dtype=torch.float64))
    return torch.cat(means, dim=1).flatten()
