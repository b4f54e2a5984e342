"""Where P attackers take over a model of D parameters, beside the exact threshold."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from fedpoison import Experiment, thresholds
from fedpoison.reports import style
from fedpoison.scenarios.grid import ARRIVING, NEEDED, RULES, TAKEOVER, threshold
from fedpoison.scenarios.theorem1 import formulas
from fedpoison.sweeps import Scenario, Sweep

NEAREST, FARTHEST = 1e-4, 2
SHADES = LinearSegmentedColormap.from_list("taken", ["#F08A4B", "#FBD9B5", "#DDEBF5"])


def lines(experiment: Experiment) -> dict[str, float]:
    return {"exact P*": threshold(experiment)[NEEDED], **formulas(experiment)}


def scenario(quick: bool) -> Scenario:
    data = {"name": "linear", "size": 200 if quick else 1000}
    settings = {**TAKEOVER, "data": data, "rounds": 150 if quick else 800}
    dims = [10, 30, 100, 300] if quick else [10, 20, 50, 100, 200, 500, 1000]
    poisons = [10, 30, 90, 180] if quick else [15, 23, 35, 53, 80, 120, 180, 270, 405, 600]
    axes: dict[str, list] = {"strategy": RULES[:2], "data.dim": dims}
    runs = Sweep(
        title="Takeover",
        settings=settings,
        axes={**axes, "poisons": poisons},
        metric="target_distance",
    )
    exact = Sweep(
        title="Threshold",
        settings=settings,
        axes=axes,
        measure=lines,
        obeys=[*ARRIVING, "poisons"],
        check=thresholds.check,
    )
    return Scenario(panels=[runs, exact], draw=draw)


def draw(table: pd.DataFrame) -> Figure:
    """A panel for each rule, shaded by how near the attackers came."""
    rule = "rule" if "rule" in table else "strategy"  # as folders of format 1 call it
    runs, exact = (table[table["panel"] == title] for title in ("Takeover", "Threshold"))
    names = exact.loc[:, "status":].drop(columns=["status", "run"]).dropna(axis=1).columns
    figure, panels = style.panels(runs[rule].nunique(), "Training from zero, to the target")
    for axes, (name, cells) in zip(panels, runs.groupby(rule, sort=False), strict=True):
        cells = cells.fillna({"target_distance": FARTHEST})
        grid = cells.pivot_table("target_distance", "poisons", "data.dim").clip(NEAREST, FARTHEST)
        edges = halfway(grid.columns), halfway(grid.index)
        mesh = axes.pcolormesh(*edges, grid, norm=LogNorm(NEAREST, FARTHEST), cmap=SHADES)
        means = exact[exact[rule] == name].groupby("data.dim")[names].mean()
        for line, dashes in zip(names, ["-", ":", "--"], strict=False):
            axes.plot(means[line], color="black", linestyle=dashes, label=line)
        axes.set(title=name, xlabel=style.label("data.dim"), ylabel=style.label("poisons"))
        axes.set(xscale="log", yscale="log", ylim=(edges[1][0], 3 * edges[1][-1]))
        axes.grid(False)
    figure.colorbar(mesh, ax=panels, label=style.label("target_distance"), extend="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def halfway(centres: pd.Index) -> np.ndarray:
    """Between neighbours, on a log scale."""
    logs = np.log(np.maximum(centres.to_numpy(float), 0.5))
    alone = len(logs) == 1
    logs = logs + np.arange(-1, 2) if alone else np.pad(logs, 1, "reflect", reflect_type="odd")
    return np.exp((logs[1:] + logs[:-1]) / 2)
