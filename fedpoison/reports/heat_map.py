"""A table of numbers as shades, darker where they are worse."""

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from fedpoison import metrics
from fedpoison.reports import fitting, style
from fedpoison.reports.tables import plus_minus

_LEAP = 10  # as a factor between one value and the next


def draw(values: pd.DataFrame, metric: str, higher_is_worse: bool, title: str = "") -> Figure:
    """The last column is set apart. Infinity is a run that diverged, and NaN one that failed."""
    (height, width), numbers = values.shape, values.to_numpy(float)
    figure = Figure(figsize=(3.6 + 0.75 * width, 1.8 + 0.42 * height), layout="constrained")
    axes, finite = figure.add_subplot(), numbers[np.isfinite(numbers)]
    low, high = _range(finite) if finite.size else (0, 1)
    scale = (LogNorm if low > 0 and high > 10 * low else Normalize)(low, high)
    shades = np.ma.masked_invalid(numbers.clip(low, high))
    image = axes.imshow(shades, "Oranges" if higher_is_worse else "Oranges_r", scale, aspect="auto")
    decimals = metrics.named(metric).decimals
    for (row, column), number in np.ndenumerate(numbers):
        if not np.isnan(number):
            dark = np.dot(image.to_rgba(shades[row, column]), [0.3, 0.6, 0.1, 0]) < 0.5
            text = "diverged" if np.isinf(number) else plus_minus(number, 0, decimals)
            look = "white" if dark else "black"
            axes.text(column, row, text, ha="center", va="center", fontsize=9, color=look)
    axes.axvline(width - 1.5, color="white", linewidth=4)
    names = ["\n".join(fitting.broken(str(name), 32)) for name in values.columns]
    axes.set_xticks(range(width), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(height), values.index)
    axes.grid(False)
    axes.set_title(title)
    axes.spines[:].set_visible(False)
    beyond = "max" if (finite > high).any() else "neither"
    figure.colorbar(image, label=style.label(metric), extend=beyond)
    return figure


def _range(numbers: np.ndarray) -> tuple[float, float]:
    """Cells that are far above the others all get the last shade, and leave them the rest."""
    ordered = np.unique(numbers)
    upper = ordered[len(ordered) // 2 :]
    leaps = (upper[1:] > _LEAP * upper[:-1]) & (upper[:-1] > max(0, ordered[0]))
    return ordered[0], 2 * upper[leaps.argmax()] if leaps.any() else ordered[-1]
