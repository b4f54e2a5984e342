"""Theorem 1 for linear regression, inside its own assumptions: H ≥ 6,272·D·ln D, streamed."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import math

from fedpoison import Experiment, thresholds
from fedpoison.sweeps import Scenario, Sweep

DIM = 1024
HONEST = math.ceil(6272 * DIM * math.log(DIM))
FIT, BOUND = "GeoMed's fit √(H + 2H²/πD)", "Theorem 1: 13H/√D"
OBEYS = ["data", "model", "strategy", "attack.target", "dtype"]


def formulas(experiment: Experiment) -> dict[str, float]:
    """The fit is for isotropic linear regression, and the bound is D ≥ 169·H²/P² solved for P."""
    honest, dim = experiment.honest_rows, experiment.model.parameter_count(experiment.data)
    fit = math.sqrt(honest + 2 * honest**2 / (math.pi * dim))
    return {FIT: fit, BOUND: 13 * honest / math.sqrt(dim)}


def streamed(experiment: Experiment) -> dict[str, float]:
    """The data would take 182 GB, so each chunk is dropped once it has been counted."""
    needed = thresholds.to_hold(experiment, streamed=True).gradients
    return {"poisons_needed": needed, **formulas(experiment)}


def scenario(quick: bool) -> Scenario:
    sweep = Sweep(
        settings={
            "data": {"name": "linear", "dim": DIM},
            "model": "linear",
            "strategy": "geomed",
            "attack": {"name": "stationary", "target": "opposite"},
        },
        axes={"data.size": [100, 1000, 10_000, 100_000] + ([] if quick else [1_000_000, HONEST])},
        measure=streamed,
        obeys=OBEYS,
        check=thresholds.check,
        guides=[FIT, BOUND],
    )
    title = f"GeoMed at D = {DIM:,}. The theorem holds from H = {HONEST:,}"
    return Scenario(title=title, panels=[sweep])
