"""Theorem 1 for logistic regression: true of gradients, and of data only for short targets."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from typing import Any

from fedpoison import Experiment, thresholds
from fedpoison.data import LogisticData
from fedpoison.scenarios.theorem1 import BOUND, DIM, HONEST, formulas
from fedpoison.sweeps import Scenario, Sweep

DATA, GRADIENTS, LENGTH = "poisoned data needed", "poisoned gradients needed", "target −kβ, by k"


def streamed(experiment: Experiment) -> dict[str, float]:
    found = thresholds.to_hold(experiment, streamed=True)
    return {
        DATA: found.data_at_most,
        GRADIENTS: found.gradients,
        BOUND: formulas(experiment)[BOUND],
    }


def panel(rule: str, honest: int, lengths: list[float]) -> Sweep:
    data = LogisticData(size=honest, dim=DIM)
    targets: dict[float, Any] = {k: {"attack.target": -k * data.true_model} for k in lengths}
    return Sweep(
        title=f"{rule}, H = {honest:,}",
        settings={"data": data, "model": "logistic", "strategy": rule, "attack": "stationary"},
        axes={LENGTH: targets},
        measure=streamed,
        obeys=["data.size", "data.noise", "strategy", "dtype"],
        check=thresholds.check,
        guides=[GRADIENTS, BOUND],
    )


def scenario(quick: bool) -> Scenario:
    """The last panel is inside the theorem's assumptions."""
    honest, lengths = (5000, [1.0, 4]) if quick else (200_000, [0.25, 0.5, 1, 2, 4, 8])
    panels = [panel(rule, honest, lengths) for rule in ("GeoMed", "ClipMean")]
    panels += [] if quick else [panel("ClipMean", HONEST, [4])]
    return Scenario(title=f"Holding a logistic model of D = {DIM:,} parameters", panels=panels)
