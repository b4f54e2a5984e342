"""Whose rows a rule rejected in which round."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fedpoison.reports import layout, legends, style
from fedpoison.reports.labels import short
from fedpoison.sweeps.store.outcome import Outcome

_MAX_PANELS, _MAX_CELLS = 24, 1000  # along each axis of a panel
_FATES = {  # by 2·attacking + rejected
    "honest row, kept": "#D4D4D4",
    "honest row, rejected": style.COLOURS[0],
    "poison, kept": style.COLOURS[3],
    "poison, rejected": "black",
}


def figures(outcome: Outcome, runs: pd.DataFrame) -> dict[str, Figure]:
    """Of the first seed. Runs without poisons are shown only if there are no others."""
    if "false_positive_rate" not in runs:
        return {}
    first = runs[runs["seed"] == runs["seed"].iloc[0]]
    judged = "detection_recall" if "detection_recall" in runs else "false_positive_rate"
    keys = set(first["run"][first[judged].notna()])
    tables: dict[str, pd.DataFrame] = {}
    for where, key in outcome.runs:
        wanted = key in keys and len(tables) < _MAX_PANELS
        if wanted and (table := outcome.store.rejections(key)) is not None:
            tables[short(layout.cell(where, "\n"))] = table
    if not tables:
        return {}
    figure, panels = style.panels(len(tables))
    for axes, (name, table) in zip(panels, tables.items(), strict=True):
        axes.set_title(name, fontsize=style.SMALL)
        _draw(axes, table)
    legends.below(figure, {fate: Patch(color=colour) for fate, colour in _FATES.items()})
    return {"rejections": figure}


def _draw(axes: Axes, table: pd.DataFrame) -> None:
    """The attackers are on top, and thicker where they are few. White is an absence."""
    last = int(table["round"].max())
    table = table.assign(fate=2 * table["attacking"].astype(int) + table["rejected"])
    bands = {
        name: _grid(rows, last)
        for name, rows in (
            ("attackers", table[table["attacker"]]),
            ("honest", table[~table["attacker"]]),
        )
        if len(rows)
    }
    tallest = max(map(len, bands.values()))
    grids = [grid.repeat(max(1, tallest // (3 * len(grid))), axis=0) for grid in bands.values()]
    edges = np.cumsum([0, *map(len, grids)])
    axes.imshow(
        np.concatenate(grids),
        cmap=ListedColormap(list(_FATES.values())),
        clim=(-0.5, 3.5),
        extent=(0.5, last + 0.5, edges[-1], 0),
        aspect="auto",
        interpolation="nearest",
    )
    axes.hlines(edges[1:-1], 0.5, last + 0.5, color=style.GREY, linewidth=1)
    axes.set_yticks((edges[1:] + edges[:-1]) / 2, list(bands), rotation=90, va="center")
    axes.tick_params("y", length=0)
    axes.locator_params("x", integer=True, nbins=4)
    axes.set(xlabel="round")
    axes.grid(False)


def _grid(table: pd.DataFrame, last: int) -> np.ndarray:
    """A row for each source and a column for each round. Of very many, a cell shows one."""
    places, sources = pd.factorize(table["source"], sort=True)
    grid = np.full((min(len(sources), _MAX_CELLS), min(last, _MAX_CELLS)), np.nan)
    rounds = table["round"].to_numpy(np.int64) - 1
    grid[places * len(grid) // len(sources), rounds * grid.shape[1] // last] = table["fate"]
    return grid
