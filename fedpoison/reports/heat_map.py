"""A table of numbers as shades, darker where they are worse."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from fedpoison import metrics
from fedpoison.reports import fitting, style
from fedpoison.reports.estimates import Estimate
from fedpoison.reports.labels import short
from fedpoison.reports.tables import plus_minus

_IN_A_COLUMN, _MOST_COLUMNS = 3, 10  # the latter, of those that have room for an interval
_ROW, _BESIDE, _LETTERS_PER_INCH = 0.28, 1.5, 18  # in inches
_LEAP = 10  # as a factor between one value and the next


def draw(
    values: pd.DataFrame,
    metric: str,
    higher_is_worse: bool,
    title: str = "",
    intervals: Mapping[tuple[str, str], Estimate] | None = None,
) -> Figure:
    """The last column is set apart. Infinity is a run that diverged, and NaN one that has no mean.

    `intervals` has a cell's by its row and column, and is printed under its mean.
    """
    (height, width), numbers = values.shape, values.to_numpy(float)
    rows = ["\n".join(fitting.broken(short(str(name)), 22)) for name in values.index]
    inches = style.COLUMN if width <= _IN_A_COLUMN else style.PAGE
    letters = max(6, int(_LETTERS_PER_INCH * (inches - _BESIDE) / width))
    names = ["\n".join(fitting.broken(short(str(name)), letters)) for name in values.columns]
    is_crowded = max(len(line) for name in names for line in name.split("\n")) > letters + 2
    figure = style.figure(inches, 0.5 + 0.5 * is_crowded + _ROW * max(height, 4), title)
    axes, finite = figure.add_subplot(), numbers[np.isfinite(numbers)]
    low, high = _range(finite) if finite.size else (0, 1)
    is_wide = 0 < 10 * low < high and not metrics.named(metric).is_share
    scale = (LogNorm if is_wide else Normalize)(low, high)
    shades = np.ma.masked_invalid(numbers.clip(low, high))
    image = axes.imshow(shades, "Oranges" if higher_is_worse else "Oranges_r", scale, aspect="auto")
    decimals = metrics.named(metric).decimals
    for (row, column), number in np.ndenumerate(numbers):
        if not np.isnan(number):
            dark = np.dot(image.to_rgba(shades[row, column]), [0.3, 0.6, 0.1, 0]) < 0.5
            text = "diverged" if np.isinf(number) else plus_minus(number, 0, decimals)
            interval = (intervals or {}).get((values.index[row], values.columns[column]))
            if interval and np.isfinite(number) and width <= _MOST_COLUMNS:
                text += _under(interval, metric)
            look: dict[str, Any] = {"color": "white" if dark else "black", "fontsize": style.SMALL}
            axes.text(column, row, text, ha="center", va="center", linespacing=1, **look)
    axes.axvline(width - 1.5, color="white", linewidth=3)
    axes.set_xticks(range(width), names, rotation=90 * is_crowded)
    axes.set_yticks(range(height), rows)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    beyond = "max" if (finite > high).any() else "neither"
    figure.colorbar(
        image, label=style.label(metric), extend=beyond, pad=0.015, aspect=8 + 2 * height
    )
    return figure


def _under(interval: Estimate, metric: str) -> str:
    """What a table has after the mean."""
    rest = interval.text(metric).partition(" ")[2]
    if rest.startswith("("):  # of a share, whose ends need no leading zeros
        rest = rest.strip("()").replace(" to ", "–").replace("0.", ".")
    return f"\n{rest}" if rest else ""


def _range(numbers: np.ndarray) -> tuple[float, float]:
    """Cells that are far above the others all get the last shade, and leave them the rest."""
    ordered = np.unique(numbers)
    upper = ordered[len(ordered) // 2 :]
    leaps = (upper[1:] > _LEAP * upper[:-1]) & (upper[:-1] > max(0, ordered[0]))
    return ordered[0], 2 * upper[leaps.argmax()] if leaps.any() else ordered[-1]
