"""A mean over seeds with its 95% interval: what ± and a band stand for everywhere."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from fedpoison import metrics
from fedpoison.reports.tables import plus_minus


class Estimate(NamedTuple):
    """The ends are NaN where the seeds give no interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, values: pd.Series, metric: str = "", *, least: float = 0) -> "Estimate":
        """By Student's t. For a share it stays within `least` and 1: −1 for a difference of two."""
        mean = (values := values.dropna()).mean()
        if len(values) < 2 or np.isinf(values).any():
            return cls(mean, np.nan, np.nan)
        half = special.stdtrit(len(values) - 1, 0.975) * values.sem() if values.nunique() > 1 else 0
        ends = mean - half, mean + half
        return cls(mean, *(np.clip(ends, least, 1) if metrics.named(metric).is_share else ends))

    def text(self, metric: str) -> str:
        """With ±, or with both ends if one was cut."""
        (mean, low, high), kind = self, metrics.named(metric)
        if np.isnan(mean):
            return "–"
        if kind.is_share and abs((high - mean) - (mean - low)) > 1e-9:
            return f"{mean:z.3f} ({low:z.3f} to {high:z.3f})"
        return plus_minus(mean, high - mean, kind.decimals)


def by_group(groups: Any, metric: str = "") -> pd.DataFrame:
    """The `mean`, `low` and `high` of each group of a Series, with Student's 95% interval.

    Examples:
        >>> losses = pd.Series([1.0, 2.0, 3.0]).groupby(["cwtm"] * 3)
        >>> by_group(losses).round(2).loc["cwtm"].tolist()
        [2.0, -0.48, 4.48]
    """
    with np.errstate(invalid="ignore"):
        each = groups.agg(["mean", "sem", "count"])
    half = special.stdtrit(each["count"] - 1, 0.975) * each["sem"]
    ends = pd.DataFrame({"low": each["mean"] - half, "high": each["mean"] + half})
    return each[["mean"]].join(ends.clip(0, 1) if metrics.named(metric).is_share else ends)


def diverged(count: int, seeds: int) -> str:
    """What a cell says in place of a mean."""
    return "diverged" if count == seeds else f"{count}/{seeds} diverged"
