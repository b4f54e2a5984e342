"""Coordinate-wise order statistics: which kernel takes which gradients."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import kernels, linalg
from fedpoison.gradients.forms.features import Features
from fedpoison.gradients.kernels import array, counting, network, sieve
from fedpoison.gradients.kernels.simd import LANES

_NETWORK_ROWS = 512  # a sorting network costs log²n for each value, and counting a constant
_SIEVE_TRIM = 32  # holding a value back costs a step for each that is trimmed
_SIEVE_ROWS = 6000  # whose strip of coordinates stays in the cache
SORT_ENTRIES = 1 << 24


Block = tuple[Tensor, int | Tensor]
"""A matrix, and how many copies of its rows there are: of all alike, or of each."""


@dataclass(frozen=True)
class Parts:
    """Rows in no order: blocks, and at most one (residuals, features) product."""

    blocks: list[Block]
    outer: tuple[Tensor, Features] | None = None


def trimmed_mean(parts: Parts, trim: int) -> Tensor:
    """By coordinate, without the `trim` least and greatest values."""
    residuals, features = parts.outer or (None, None)
    sample, others = parts.blocks[0][0] if residuals is None else residuals, parts.blocks
    # The main block is read in place. The others are joined.
    if features is not None:
        rows = features.matrix
    elif isinstance(others[0][1], int) and others[0][1] == 1:
        rows, others = sample, others[1:]
    else:
        rows = sample[:0]
    if not kernels.serve(sample):
        return _elsewhere(residuals, rows.T, others, trim)
    main = Features(rows, fleeting=True) if features is None else features
    return torch.from_numpy(_on_cpu(residuals, main, others, trim))


def _on_cpu(residuals: Tensor | None, rows: Features, blocks: list[Block], trim: int) -> np.ndarray:
    matrix = array(rows.matrix)
    (height, width), (extras, repeats) = matrix.shape, _merged(blocks, matrix)
    if residuals is None and height + int(repeats.sum()) <= _NETWORK_ROWS:
        return kernels.call(network.trimmed_mean, matrix, extras, _spelt_out(repeats), trim)
    factors = np.ones((1, height), matrix.dtype) if residuals is None else array(residuals).T
    light = trim <= _SIEVE_TRIM and 16 * trim <= height <= _SIEVE_ROWS
    if light and rows.fleeting and width >= LANES // 2 and matrix.flags.c_contiguous:
        arguments = factors, matrix, extras, _spelt_out(repeats), trim
        return kernels.call(sieve.trimmed_mean, *arguments).ravel()
    return kernels.call(counting.trimmed_mean, factors, array(rows.columns), extras, repeats, trim)


def _spelt_out(repeats: np.ndarray) -> np.ndarray:
    return np.arange(len(repeats)).repeat(repeats)


def sorted_columns(rows: Tensor) -> Tensor:
    """From (n, k), each column in increasing order: (k, n), in float64."""
    return sorted_rows(linalg.transposed(rows)).double()


def sorted_rows(values: Tensor) -> Tensor:
    """Each in increasing order. NumPy's sort is vectorised."""
    return torch.from_numpy(np.sort(array(values))) if kernels.serve(values) else values.sort()[0]


def mean_around_median(rows: Tensor, keep: int) -> Tensor:
    """By column, of the `keep` values nearest the median."""
    values = sorted_columns(rows)
    start = window_around_median(values, keep)
    return values.gather(1, start + torch.arange(keep, device=rows.device)).mean(1)


def window_around_median(values: Tensor, keep: int) -> Tensor:
    """Where the nearest start in each sorted row. The window slides up while it gains by that."""
    count = values.shape[1]
    median = (values[:, (count - 1) // 2] / 2 + values[:, count // 2] / 2)[:, None]
    return (median - values[:, : count - keep] > values[:, keep:] - median).sum(1, keepdim=True)


def _merged(blocks: list[Block], like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One matrix, and the number of copies of each of its rows."""
    if not blocks:
        return like[:0], np.empty(0, np.int64)
    matrices = [array(matrix) for matrix, _ in blocks]
    repeats = [np.full(matrix.shape[0], np.asarray(copies)) for matrix, copies in blocks]
    if len(blocks) == 1:
        return matrices[0], repeats[0]
    return np.concatenate(matrices), np.concatenate(repeats)


def _elsewhere(residuals: Tensor | None, columns: Tensor, blocks: list[Block], trim: int) -> Tensor:
    """On any device. `columns` is (k, n), and without `residuals` holds the values themselves."""
    outputs = 1 if residuals is None else residuals.shape[1]
    extras = [columns.new_empty(0, outputs * len(columns))]
    for matrix, copies in blocks:
        extras.append(matrix.repeat_interleave(copies, dim=0))
    if kernels.triton_serves(columns):
        try:
            from fedpoison.gradients.kernels import bisection

            return bisection.trimmed_mean(residuals, columns, torch.cat(extras), trim)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            kernels.give_up_triton(columns.device, error)
    return _by_sorting(residuals, columns, torch.cat(extras), trim)


def _by_sorting(residuals: Tensor | None, columns: Tensor, extras: Tensor, trim: int) -> Tensor:
    """Write out and sort a bounded number of coordinates at a time."""
    outputs, count = extras.shape[1] // len(columns), columns.shape[1] + len(extras)
    step, means = max(1, SORT_ENTRIES // (count * outputs)), []
    extras = extras.T.reshape(outputs, len(columns), len(extras))
    for span, more in zip(columns.split(step), extras.split(step, dim=1), strict=True):
        values = span[None] if residuals is None else residuals.T[:, None, :] * span
        kept = torch.cat([values, more], dim=2).sort().values[..., trim : count - trim]
        means.append(kept.mean(2, dtype=torch.float64))
    return torch.cat(means, dim=1).flatten()
