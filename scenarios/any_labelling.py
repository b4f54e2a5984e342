"""Theorem 1 holds however the honest data are labelled (§3.1)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from collections.abc import Callable

import torch
from torch import Tensor

from fedpoison import Experiment, thresholds, torch_stream
from fedpoison.data import Dataset, LinearData, Samples
from fedpoison.scenarios.grid import HOLDING, threshold
from fedpoison.scenarios.theorem1 import BOUND, formulas
from fedpoison.sweeps import Scenario, Sweep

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

    def load(self, seed: int) -> Dataset:
        plain = super().load(seed).train
        noise = torch.randn(len(plain), generator=torch_stream(seed, "labels"))
        labels = LABELLINGS[self.labelling](plain.inputs, plain.labels, noise)
        return Dataset(Samples(plain.inputs, labels.double()))


def beside_the_bound(experiment: Experiment) -> dict[str, float]:
    return {**threshold(experiment), BOUND: formulas(experiment)[BOUND]}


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
        measure=beside_the_bound,
        obeys=["data.dim", "data.size", "data.decay", *HOLDING[1:]],
        check=thresholds.check,
        guides=[BOUND],
        slopes=True,
    )
    return Scenario(title=f"Holding −β against GeoMed, with H = {honest:,}", panels=[sweep])
