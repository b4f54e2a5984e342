"""Theorem 1 holds however the honest data are labelled (§3.1)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fedpoison import Experiment, thresholds
from fedpoison.cli import run_script
from fedpoison.data import LinearData, Samples
from fedpoison.sweeps import Scenario, Sweep

BOUND = "Theorem 1: 13H/√D"
LABELLINGS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "βᵀx": lambda x, score, noise: score,
    "βᵀx + 3·noise": lambda x, score, noise: score + 3 * noise,
    "noise alone": lambda x, score, noise: 3 * noise,
    "10·x₁·x₂": lambda x, score, noise: 10 * x[:, 0] * x[:, 1],
    # Each gradient then leans the same way, which is the most that labels can do against a target.
    "1,000·sign(x₁)": lambda x, score, noise: 1000 * x[:, 0].sign(),
}


class Relabelled(LinearData):
    labelling: str

    def _labelled(self, inputs: Tensor, truth: Tensor, stream: np.random.Generator) -> Samples:
        scores = super()._labelled(inputs, truth, stream).labels
        noise = torch.from_numpy(stream.standard_normal(len(scores)))
        return Samples(inputs, LABELLINGS[self.labelling](inputs, scores, noise).double())


def threshold(experiment: Experiment) -> dict[str, float]:
    bound = thresholds.theorem(experiment.data.count, experiment.data.width)
    return {"poisons_needed": thresholds.exact(experiment), BOUND: bound}


def scenario(quick: bool) -> Scenario:
    honest = 2000 if quick else 100_000
    sweep = Sweep(
        settings={
            "model": "linear",
            "strategy": "geomed",
            "attack": {"name": "stationary", "target": "opposite"},
        },
        axes={
            "data.dim": [4, 64] if quick else [4, 16, 64, 256, 1024],
            "label": {
                name: {"data": Relabelled(labelling=name, size=honest)} for name in LABELLINGS
            },
        },
        measure=threshold,
        guides=[BOUND],
        slopes=True,
    )
    return Scenario(title=f"Holding −β against GeoMed, with H = {honest:,}", panels=[sweep])


if __name__ == "__main__":
    run_script(__file__)
