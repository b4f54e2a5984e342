"""It takes √D poisons that choose only a label to do the work of one that chooses x too (§3.2).

Against ClipMean, a label can give the features x any pull c·x/‖x‖ with |c| ≤ 1. A linear program
finds the labels that cancel the most of the honest pull at −β, so no way of flipping does better.
"""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import math

import numpy as np
import torch
from scipy.optimize import linprog

from fedpoison import Experiment, thresholds
from fedpoison.sweeps import Scenario, Sweep

WORTH, LIMIT = "labels for one datum", "√(πD/2)"


def worth(experiment: Experiment) -> dict[str, float]:
    pull, dim = experiment.rule(thresholds.honest_rows(experiment)).numpy(), experiment.data.width
    features = experiment.data.draw(experiment.poisons, experiment.seed, "poisons").inputs.double()
    units, count = torch.nn.functional.normalize(features).numpy(), len(features)
    # The greatest t with Σ c·unit = −t·pull/‖pull‖. So many chosen data would do the same.
    best = linprog(
        c=[*np.zeros(count), -1],
        A_eq=np.column_stack([units.T, pull / np.linalg.norm(pull)]),
        b_eq=np.zeros(dim),
        bounds=[*[(-1, 1)] * count, (0, None)],
    )
    return {WORTH: count / best.x[-1], LIMIT: math.sqrt(math.pi * dim / 2)}


def scenario(quick: bool) -> Scenario:
    count = 300 if quick else 3000
    sweep = Sweep(
        settings={
            "data": {"name": "linear", "size": count},
            "model": "linear",
            "strategy": "clipmean",
            "attack": {"name": "stationary", "target": "opposite"},
            "poisons": count,
        },
        axes={"data.dim": [4, 16] if quick else [4, 8, 16, 32, 64, 128, 256]},
        seeds=1 if quick else 3,
        measure=worth,
        obeys=[
            "data.size",
            "data.dim",
            "data.decay",
            "strategy.radius",
            "attack.target",
            "poisons",
        ],
        guides=[LIMIT],
        slopes=True,
    )
    return Scenario(title="Chosen labels that are worth one chosen datum", panels=[sweep])
