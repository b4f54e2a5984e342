"""A sweep's figure: a metric against one swept key, with a line for each value of another."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedpoison.reports import style
from fedpoison.reports.layout import Panel

_CEILING = 10  # times the untrained error: far worse runs would flatten the rest of a panel
_UNTRAINED: dict[str, Any] = {"color": style.GREY, "linestyle": "--", "linewidth": 1}
_MARKS: dict[str, dict[str, Any]] = {
    "untrained": _UNTRAINED,
    "range over seeds": {"color": style.GREY, "alpha": 0.2, "linewidth": 8},
    "not converged": {"marker": "o", "markerfacecolor": "white", "linestyle": ""},
    "above the scale": {"marker": "^", "markersize": 6, "linestyle": ""},
    "diverged": {"marker": "X", "markersize": 8, "linestyle": ""},
}


def draw(
    panels: Sequence[Panel], metric: str, title: str, history: Callable[[str], pd.DataFrame]
) -> Figure:
    """Where nothing is swept, the metric is drawn against the round, from each run's `history`."""
    figure, all_axes = style.panels(len(panels), title)
    mark_unconverged = any((panel.runs["status"] == "converged").any() for panel in panels)
    used = {"untrained"}
    for panel, axes in zip(panels, all_axes, strict=True):
        if panel.x is None:
            panel = _by_round(panel, metric, history)
        used |= _draw_panel(axes, panel, metric, mark_unconverged)
    marks = [
        Line2D([], [], label=name, **{"color": style.GREY, **look})
        for name, look in _MARKS.items()
        if name in used
    ]
    figure.legend(
        handles=marks,
        loc="outside lower center",
        ncols=5,
        columnspacing=1,
        handlelength=1.3,
        handletextpad=0.5,
    )
    return figure


def _by_round(panel: Panel, metric: str, history: Callable[[str], pd.DataFrame]) -> Panel:
    curves = pd.concat({key: history(key)[metric] for key in panel.runs["run"]}, axis=1)
    # A run that has converged keeps its last value.
    rows = (
        curves.dropna(how="all").ffill().melt(var_name="run", value_name=metric, ignore_index=False)
    )
    runs = rows.reset_index().merge(panel.runs.drop(columns=metric), on="run")
    runs.loc[runs["round"] < runs["rounds_run"], "status"] = "running"
    return Panel(panel.title, runs, "round", None)


def _draw_panel(axes: Axes, panel: Panel, metric: str, mark_unconverged: bool) -> set[str]:
    """Returns the names of the marks that it used."""
    assert panel.x is not None
    numeric = pd.api.types.is_numeric_dtype(panel.runs[panel.x])
    untrained = panel.runs.groupby(panel.x, sort=numeric)[f"untrained_{metric}"].mean()
    ceiling = np.inf if metric == "accuracy" else _CEILING * untrained.max()
    if np.allclose(untrained, untrained.iloc[0]):
        axes.axhline(untrained.iloc[0], **_UNTRAINED)
    else:
        axes.plot(untrained, **_UNTRAINED)

    used: set[str] = set()
    for row, ((name, runs), colour) in enumerate(zip(panel.lines(), cycle(style.COLOURS))):
        status = runs["status"]
        cells = runs.assign(diverged=status == "diverged", unconverged=status == "unconverged")
        groups = cells.groupby(panel.x, sort=numeric)
        diverged = groups["diverged"].any()
        values = groups[metric].agg(["mean", "min", "max"]).mask(diverged, axis=0)
        marker = "" if panel.x == "round" else "o"
        line = "-" if numeric else ""
        axes.plot(values["mean"], marker=marker, linestyle=line, color=colour, label=name)
        band = axes.fill_between if numeric else axes.vlines
        band(
            values.index,
            values["min"],
            values["max"],
            color=colour,
            alpha=0.2,
            linewidth=6 * (not numeric),
        )
        if (values["max"] > values["min"]).any():
            used.add("range over seeds")

        hollow = values["mean"][groups["unconverged"].any()].dropna()
        if mark_unconverged and len(hollow):
            axes.plot(hollow, color=colour, **_MARKS["not converged"])
            used.add("not converged")
        for mark, where in (("diverged", diverged), ("above the scale", values["mean"] > ceiling)):
            if where.any():
                heights = np.full(where.sum(), 0.97 - 0.035 * row)
                place = axes.get_xaxis_transform()
                axes.plot(
                    where.index[where], heights, transform=place, color=colour, **_MARKS[mark]
                )
                used.add(mark)

    _frame(axes, panel, metric, ceiling)
    return used


def _frame(axes: Axes, panel: Panel, metric: str, ceiling: float) -> None:
    assert panel.x is not None
    xs = panel.runs[panel.x]
    if pd.api.types.is_numeric_dtype(xs) and xs.min() > 0 and xs.max() >= 10 * xs.min():
        axes.set_xscale("log")
    if metric != "accuracy":
        axes.set_yscale("log")
        values = pd.concat([panel.runs[metric], panel.runs[f"untrained_{metric}"]])
        low, high = values[values > 0].min(), min(values.fillna(np.inf).max(), ceiling)
        margin = max(high / low, 1.5) ** 0.06
        axes.set_ylim(low / margin, high * margin)
    axes.set(title=panel.title, xlabel=style.label(panel.x), ylabel=style.label(metric))
    if panel.line is not None:
        lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
        axes.legend(handles=lines)
