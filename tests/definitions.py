"""The catalogue's rules, written plainly in float64 NumPy."""

from itertools import combinations

import numpy as np


def squares(rows):
    return np.square(rows[:, None] - rows).sum(2)


def krum_scores(rows, f):
    return np.sort(squares(rows))[:, 1 : 1 + max(1, len(rows) - f - 2)].sum(1)


def krum(rows, f):
    return rows[krum_scores(rows, f).argmin()]


def multi_krum(rows, f):
    return rows[krum_scores(rows, f).argsort()[: len(rows) - f]].mean(0)


def around_median(rows, keep):
    ordered = np.sort(rows, axis=0)
    nearest = np.abs(ordered - np.median(rows, axis=0)).argsort(axis=0, kind="stable")[:keep]
    return np.take_along_axis(ordered, nearest, 0).mean(0)


def meamed(rows, f):
    return around_median(rows, len(rows) - f)


def bulyan(rows, f):
    """Ties go to the first row."""
    left, picked = list(range(len(rows))), []
    while len(left) > 2 * f:
        picked.append(left.pop(krum_scores(rows[left], f).argmin()))
    return around_median(rows[picked], len(rows) - 4 * f)


def centered_clipping(rows, f, centre=0):
    gaps = rows - centre
    return centre + (gaps / np.maximum(1, np.linalg.norm(gaps, axis=1, keepdims=True))).mean(0)


def mda(rows, f):
    table, subsets = squares(rows), map(list, combinations(range(len(rows)), len(rows) - f))
    return rows[min(subsets, key=lambda s: table[s][:, s].max())].mean(0)


def caf(rows, f):
    n, weights, best = len(rows), np.ones(len(rows)), (np.inf, rows.mean(0))
    while weights.sum() > n - 2 * f:
        mean = weights @ rows / weights.sum()
        gaps = rows - mean
        values, vectors = np.linalg.eigh((gaps.T * weights) @ gaps / weights.sum())
        best = min(best, (values[-1], mean), key=lambda pair: pair[0])
        tau = (gaps @ vectors[:, -1]) ** 2
        weights = weights * (1 - tau / tau.max())
        rows, weights = rows[weights > 1e-12], weights[weights > 1e-12]
    return best[1]


def dnc(rows, f):
    """With every coordinate."""
    gaps = rows - rows.mean(0)
    projections = (gaps @ np.linalg.svd(gaps)[2][0]) ** 2
    return rows[projections.argsort()[: len(rows) - f]].mean(0)


def cwtm(rows, f):
    return np.sort(rows, axis=0)[f : len(rows) - f].mean(0)


def nnm(rows, f):
    return rows[squares(rows).argsort()[:, : len(rows) - f]].mean(1)


def arc(rows, f):
    n, norms = len(rows), np.linalg.norm(rows, axis=1, keepdims=True)
    radius = np.sort(norms[:, 0])[::-1][2 * f * (n - f) // n]
    return rows * np.minimum(1, radius / norms)


RULES = {
    "krum": krum,
    "multi-krum": multi_krum,
    "bulyan": bulyan,
    "centered-clipping": centered_clipping,
    "meamed": meamed,
    "mda": mda,
    "caf": caf,
    "dnc": dnc,
    "nnm+cwtm": lambda rows, f: cwtm(nnm(rows, f), f),
    "arc+mean": lambda rows, f: arc(rows, f).mean(0),
    "arc+nnm+cwmed": lambda rows, f: np.median(nnm(arc(rows, f), f), axis=0),
}
