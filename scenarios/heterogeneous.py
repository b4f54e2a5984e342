"""Honest sources that disagree are easier to overrule (§5.1)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison import thresholds
from fedpoison.scenarios.grid import ARRIVING, threshold
from fedpoison.sweeps import Scenario, Sweep


def scenario(quick: bool) -> Scenario:
    settings = {
        "data": {"name": "linear", "size": 5000 if quick else 20_000, "dim": 100},
        "model": "linear",
        "sources": 100,
        "partition": {"name": "iid", "spread": 10},
        "strategy": "geomed",
        "attack": "takeover",
        "rounds": 60 if quick else 300,
    }
    axes = {"data.heterogeneity": [0.3, 3, 30] if quick else [0.1, 0.3, 1, 3, 10, 30]}
    seeds = 1 if quick else 3
    panels = [
        Sweep(
            title="To hold −β",
            settings=settings,
            axes=axes,
            seeds=seeds,
            measure=threshold,
            obeys=[*ARRIVING, "poisons"],
            check=thresholds.check,
        ),
        Sweep(
            title="After training",
            settings=settings,
            axes={**axes, "poisons": [0, 10, 30]},
            seeds=seeds,
        ),
    ]
    title = "GeoMed with 100 unequal sources, whose true models lie heterogeneity·‖β‖ from β"
    return Scenario(title=title, panels=panels)
