"""A linear model's residuals and the sum of its clipped gradients, from one read of the features.

A row's weight depends on that row alone. So while some rows come from memory for their scores, the
rows before them, which are still in the cache, are added to the sum.
"""

import math
from typing import Any

import numpy as np

from fedpoison.gradients.kernels import simd
from fedpoison.gradients.kernels.compiling import helper, parallel
from fedpoison.gradients.kernels.simd import SLICE

_BANDS = 16
_AHEAD = 256  # entries


def clipped_sum(
    rows: np.ndarray,
    norms: np.ndarray,
    parameters: np.ndarray,
    labels: np.ndarray,
    logistic: bool,
    radius: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sum, each row's factor in it, and the residuals."""
    bands = max(1, min(_BANDS, len(rows) // 32))
    totals, factors = np.zeros((bands, rows.shape[1])), np.empty(len(rows))
    residuals = np.empty(len(rows), rows.dtype)
    _band(bands, rows, norms, parameters, labels, logistic, radius, totals, factors, residuals)
    return totals.sum(0), factors, residuals


@parallel
@helper(error_model="numpy")
def _band(
    band: int,
    _: int,
    rows: np.ndarray,
    norms: np.ndarray,
    parameters: np.ndarray,
    labels: np.ndarray,
    logistic: bool,
    radius: float,
    totals: np.ndarray,
    factors: np.ndarray,
    residuals: np.ndarray,
) -> None:
    top, bottom = band * len(rows) // len(totals), (band + 1) * len(rows) // len(totals)
    gap, last = (bottom - top + 2) // 3, bottom - 1
    earlier, weights = (top, top, top), (0.0, 0.0, 0.0)
    for a in range(top, top + gap + 1):  # the last step only adds
        # Three distant rows at a time, which with their sums just fit the registers.
        now = min(a, last), min(a + gap, last), min(a + 2 * gap, last)
        now = now if a < top + gap else earlier
        scores = _score_and_add(rows, now, parameters, earlier, weights, totals[band])
        if a < top + gap:
            for k in range(3):
                i = now[k]
                residuals[i] = _residual(scores[k], labels[i], logistic)
                factors[i] = min(1.0, radius / (abs(residuals[i]) * norms[i]))
            b, c = now[1], now[2]
            weights = (
                factors[a] * residuals[a],
                factors[b] * residuals[b] * (a + gap < bottom),
                factors[c] * residuals[c] * (a + 2 * gap < bottom),
            )
            earlier = now


@helper(error_model="numpy")
def _residual(score: float, label: float, logistic: bool) -> float:
    if not logistic:
        return score - label
    return (1 - label) / (1 + math.exp(-score)) - label / (1 + math.exp(score))


@helper
def _score_and_add(
    rows: np.ndarray,
    now: Any,
    parameters: np.ndarray,
    earlier: Any,
    weights: Any,
    total: np.ndarray,
) -> tuple[float, float, float]:
    width = rows.shape[1]
    whole, (a, b, c), (d, e, f), (u, v, w) = width - width % SLICE, now, earlier, weights
    p = q = r = simd.splat_slice(0.0)
    for j in range(0, whole, SLICE):
        for row in now:
            simd.prefetch(np.int64(rows.ctypes.data) + (row * width + j + _AHEAD) * rows.itemsize)
        shared, sums = simd.load_slice(parameters, j), simd.load_slice(total, j)
        p = simd.multiply_add(_wide(rows, a * width + j), shared, p)
        q = simd.multiply_add(_wide(rows, b * width + j), shared, q)
        r = simd.multiply_add(_wide(rows, c * width + j), shared, r)
        sums = simd.multiply_add(_wide(rows, d * width + j), simd.splat_slice(u), sums)
        sums = simd.multiply_add(_wide(rows, e * width + j), simd.splat_slice(v), sums)
        simd.store(
            total, j, simd.multiply_add(_wide(rows, f * width + j), simd.splat_slice(w), sums)
        )
    x, y, z = simd.total(p), simd.total(q), simd.total(r)
    for j in range(whole, width):
        x, y = x + rows[a, j] * parameters[j], y + rows[b, j] * parameters[j]
        z += rows[c, j] * parameters[j]
        total[j] += u * rows[d, j] + v * rows[e, j] + w * rows[f, j]
    return x, y, z


@helper(forceinline=True)
def _wide(rows: np.ndarray, offset: int) -> Any:
    return simd.widen(simd.load_slice(rows, offset))
