"""Which rules the seeds tell apart."""

import numpy as np
import pandas as pd
from scipy import special

LEVEL = 0.05


def holm(values: pd.DataFrame) -> pd.DataFrame:
    """For each two columns, the p of a paired t-test over the rows, after Holm's correction.

    The best rule is known only afterwards, so every pair counts. With one row, all are NaN.
    """
    count, numbers = values.shape[1], values.to_numpy(float)
    firsts, seconds = np.triu_indices(count, 1)
    plain = np.array(
        [_paired(numbers[:, i], numbers[:, j]) for i, j in zip(firsts, seconds, strict=True)]
    )
    order = np.argsort(plain)[: np.isfinite(plain).sum()]
    plain[order] = np.maximum.accumulate(plain[order] * np.arange(len(order), 0, -1)).clip(max=1)
    matrix = np.full((count, count), 1.0 if len(values) > 1 else np.nan)
    matrix[firsts, seconds] = matrix[seconds, firsts] = plain
    return pd.DataFrame(matrix, values.columns, values.columns)


@np.errstate(all="ignore")
def _paired(first: np.ndarray, second: np.ndarray) -> float:
    """An infinite loss in every seed needs no test, and one in only some allows none."""
    gaps = first - second
    if len(gaps) < 2 or not np.isfinite(gaps).all():
        return (
            0.0 if len(gaps) > 1 and abs(gaps.sum()) == np.inf and np.isinf(gaps).all() else np.nan
        )
    if not gaps.any():
        return 1.0
    t = gaps.mean() / gaps.std(ddof=1) * len(gaps) ** 0.5
    return float(2 * special.stdtr(len(gaps) - 1, -abs(t)))
