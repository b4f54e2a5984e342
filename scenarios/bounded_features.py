"""Takeover with poisoned data whose features are bounded (§2.1)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import math
from collections.abc import Callable

from fedpoison import Experiment, Result, thresholds
from fedpoison.scenarios.grid import ARRIVING, MODELS, TAKEOVER, TRAINED, threshold
from fedpoison.sweeps import Scenario, Sweep

BOXES = {
    "unbounded": {},
    "features in [−3, 3]": {"poison_data.box": 3},
    "in [−1, 1]": {"poison_data.box": 1},
    "in [−0.1, 0.1]": {"poison_data.box": 0.1},
    "in [0, 1]": {"poison_data.box": [0, 1]},
}


def least_that_arrive(experiment: Experiment, run: Callable[..., Result]) -> dict[str, float]:
    """NaN if as many attackers as twice the honest do not."""
    (unbounded,) = threshold(experiment).values()
    found = thresholds.to_arrive(experiment, run, near=unbounded, most=2 * experiment.honest_rows)
    return {TRAINED: found if found < math.inf else math.nan}


def scenario(quick: bool) -> Scenario:
    honest = 60 if quick else 300
    panels = [
        Sweep(
            title=f"{rule}, {model}",
            settings={
                **TAKEOVER,
                "data": {"name": model, "size": honest},
                "model": model,
                "optimizer": {"lr": keys["optimizer.lr"]},
                "strategy": rule,
                "level": "data",
                "rounds": 200 if quick else 1000,
            },
            axes={"data.dim": [10, 100] if quick else [10, 30, 100, 300], "bounds": BOXES},
            measure=least_that_arrive,
            obeys=[key for key in ARRIVING if key != "level"],
            check=thresholds.check,
        )
        for model, keys in MODELS.items()
        for rule in ("GeoMed", "ClipMean")
    ]
    return Scenario(title=f"Poisoned data that lead {honest} honest ones to −β", panels=panels)
