"""Theorem 1 inside its own assumptions: D = 1,024 and H ≥ 6,272·D·ln D, streamed."""

import math

import torch

from fedpoison import Experiment, thresholds
from fedpoison.cli import run_script
from fedpoison.data.synthetic import Synthetic
from fedpoison.engines.federation import Federation
from fedpoison.strategies.certificate import poisons_needed
from fedpoison.sweeps import Scenario, Sweep

DIM = 1024
HONEST = math.ceil(6272 * DIM * math.log(DIM))


def streamed(experiment: Experiment) -> dict[str, float]:
    """The data would take 182 GB, so each chunk is dropped once it has been counted."""
    data, federation = experiment.data, Federation(experiment, torch.device("cpu"))
    learner, target = federation.learner, federation.target
    assert isinstance(data, Synthetic)
    assert target is not None
    chunks = (learner.gradients(target, learner.encode(c)) for c in data.stream(experiment.seed))
    return {
        "poisons_needed": poisons_needed(chunks, experiment.rule),
        "fit √(H + 2H²/πD)": thresholds.fitted(data.size, data.dim),
        "Theorem 1: 13H/√D": thresholds.theorem(data.size, data.dim),
    }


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
        guides=["fit √(H + 2H²/πD)", "Theorem 1: 13H/√D"],
    )
    title = f"GeoMed at D = {DIM:,}. The theorem holds from H = {HONEST:,}"
    return Scenario(title=title, panels=[sweep])


if __name__ == "__main__":
    run_script(__file__)
