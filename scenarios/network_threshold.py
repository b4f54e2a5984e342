"""The share of attackers that holds a network, against its count of parameters D (§5.2)."""

from typing import Any

import torch
from torch import nn

from fedpoison import Experiment, run, thresholds
from fedpoison.cli import run_script
from fedpoison.data import Data, FashionMNIST
from fedpoison.engines.federation import Federation
from fedpoison.models import MLP, Network
from fedpoison.sweeps import Scenario, Sweep


class WideCNN(Network):
    """Every layer grows with `width`."""

    width: int

    def module(self, data: Data) -> nn.Module:
        width = self.width
        return nn.Sequential(
            *(nn.Conv2d(1, width, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Conv2d(width, 2 * width, 5), nn.MaxPool2d(2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * width, 16 * width), nn.ReLU()),
            nn.Linear(16 * width, data.outputs),
        )


def untrained(experiment: Experiment) -> dict[str, float]:
    federation = Federation(experiment, torch.device("cpu"))
    rows = federation.honest_at(federation.parameters_at(experiment.start))
    return thresholds.against_dimension(rows)


def mislabelling(experiment: Experiment) -> dict[str, float]:
    """At a model that has learnt to call each class y the class 9 − y."""
    flipping = {"sources": 1, "compromised": True, "attack": "label-flip", "poisons": 1}
    return untrained(experiment.replace(start=run(experiment.replace(**flipping, batch=64))))


def scenario(quick: bool) -> Scenario:
    data = FashionMNIST(size=200 if quick else 2000)
    families: dict[str, list[Any]] = {
        "MLP": [MLP(width=width) for width in ([8, 64] if quick else [4, 16, 64, 256, 1024])],
        "CNN": [WideCNN(width=width) for width in ([2, 4] if quick else [2, 4, 8, 16])],
    }
    panels = [
        Sweep(
            title=f"{family}, {measure.__name__}",
            settings={
                "data": data,
                "optimizer": {"name": "adam", "lr": 0.003},
                "rounds": 20 if quick else 200,
                "evaluate_every": 200,
            },
            axes={"parameters D": {m.parameter_count(data): {"model": m} for m in models}},
            seeds=1 if quick else 3,
            measure=measure,
            guides=thresholds.GUIDES,
            slopes=True,
        )
        for family, models in families.items()
        for measure in (untrained, mislabelling)
    ]
    return Scenario(title=f"GeoMed, with H = {data.count:,} images of Fashion-MNIST", panels=panels)


if __name__ == "__main__":
    run_script(__file__)
