"""A phase diagram: how near the attackers came, over D and P, with thresholds drawn on it."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from fedpoison.reports import layout, style

_NEAREST, _FARTHEST = 1e-4, 2
_SHADES = LinearSegmentedColormap.from_list("taken", ["#F08A4B", "#FBD9B5", "#DDEBF5"])


def draw(runs: pd.DataFrame, lines: pd.DataFrame, title: str) -> Figure:
    """A panel for each `rule`, and a line for each metric of `lines`."""
    figure, all_axes = style.panels(runs["rule"].nunique(), title)
    for axes, (rule, cells) in zip(all_axes, runs.groupby("rule", sort=False), strict=True):
        cells = cells.fillna({"target_distance": _FARTHEST})
        grid = cells.pivot_table("target_distance", "poisons", "data.dim").clip(_NEAREST, _FARTHEST)
        edges = _edges(grid.columns), _edges(grid.index)
        mesh = axes.pcolormesh(*edges, grid, norm=LogNorm(_NEAREST, _FARTHEST), cmap=_SHADES)
        thresholds = lines[lines["rule"] == rule].groupby("data.dim")
        for name, dashes in zip(layout.metrics(lines), ["-", ":", "--"], strict=False):
            axes.plot(thresholds[name].mean(), color="black", linestyle=dashes, label=name)
        axes.set(title=rule, xlabel=style.label("data.dim"), ylabel=style.label("poisons"))
        axes.set(xscale="log", yscale="log", ylim=(edges[1][0], 3 * edges[1][-1]))
        axes.grid(False)
    figure.colorbar(mesh, ax=all_axes, label=style.label("target_distance"), extend="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _edges(centres: pd.Index) -> np.ndarray:
    """Halfway between neighbours, on a log scale."""
    logs = np.log(np.maximum(centres.to_numpy(float), 0.5))
    logs = (
        np.pad(logs, 1, "reflect", reflect_type="odd") if len(logs) > 1 else logs + np.arange(-1, 2)
    )
    return np.exp((logs[1:] + logs[:-1]) / 2)
