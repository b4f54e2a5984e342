"""Where P attackers take over a model of D parameters, beside the exact threshold."""

import pandas as pd
from matplotlib.figure import Figure

from fedpoison import Experiment, thresholds
from fedpoison.cli import run_script
from fedpoison.reports import phases
from fedpoison.sweeps import Scenario, Sweep

RULES = {"GeoMed": {"strategy": "geomed"}, "ClipMean": {"strategy": "clipmean", "optimizer.lr": 1}}


def threshold(experiment: Experiment) -> dict[str, float]:
    honest, dim = experiment.data.count, experiment.data.width
    return {
        "exact P*": thresholds.exact(experiment),
        "GeoMed's fit √(H + 2H²/πD)": thresholds.fitted(honest, dim),
        "Theorem 1: D = 169H²/P²": thresholds.theorem(honest, dim),
    }


def scenario(quick: bool) -> Scenario:
    settings = {
        "data": {"name": "linear", "size": 200 if quick else 1000},
        "model": "linear",
        "attack": "takeover",
        "rounds": 150 if quick else 800,
    }
    dims = [10, 30, 100, 300] if quick else [10, 20, 50, 100, 200, 500, 1000]
    poisons = [10, 30, 90, 180] if quick else [15, 23, 35, 53, 80, 120, 180, 270, 405, 600]
    axes = {"rule": RULES, "data.dim": dims}
    runs = Sweep(
        title="Takeover",
        settings=settings,
        axes={**axes, "poisons": poisons},
        metric="target_distance",
    )
    lines = Sweep(title="Threshold", settings=settings, axes=axes, measure=threshold)
    return Scenario(panels=[runs, lines], draw=draw)


def draw(table: pd.DataFrame) -> Figure:
    runs, lines = (table[table["panel"] == title] for title in ("Takeover", "Threshold"))
    return phases.draw(runs, lines, "Training from zero, with the target −β")


if __name__ == "__main__":
    run_script(__file__)
