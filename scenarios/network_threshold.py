"""The share of attackers that holds a network, against its count of parameters D (§5.2)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from collections.abc import Callable
from typing import Any

from torch import nn

from fedpoison import Experiment, Result, poisons_needed, thresholds
from fedpoison.data import Data, FashionMNIST
from fedpoison.gradients import Gradients
from fedpoison.models import MLP, Network
from fedpoison.sweeps import Scenario, Sweep

GUIDES = ("1/√D", "1/√(effective dimension)", "1/√H")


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


def against_dimension(honest: Gradients, experiment: Experiment) -> dict[str, float]:
    """P*/H, which for GeoMed is the length of the mean unit gradient u, and what may explain it.

    The effective dimension is 1 / E[(u·u′)²], over pairs of rows. It is D if u is isotropic.
    """
    count, norms = len(honest), honest.norms()
    units = honest.scaled((1 / norms).where(norms > 0, 0))
    lengths = units.norms().square()
    cosines = (lengths + lengths[:, None] - units.pairwise()) / 2
    overlap = cosines.fill_diagonal_(0).square().sum() / (count * (count - 1))
    guides = honest.dim**-0.5, float(overlap.sqrt()), count**-0.5
    needed = poisons_needed(honest, experiment.strategy)
    return {"poisoners_per_honest": needed / count, **dict(zip(GUIDES, guides, strict=True))}


def untrained(experiment: Experiment) -> dict[str, float]:
    return against_dimension(thresholds.honest_rows(experiment, "untrained"), experiment)


def mislabelling(experiment: Experiment, run: Callable[..., Result]) -> dict[str, float]:
    """At a model that has learnt to call each class y the class 9 − y."""
    flipping = {"sources": 1, "compromised": True, "attack": "label-flip", "poisons": 1}
    trained = run(experiment.replace(**flipping, strategy="mean", batch=64))
    return against_dimension(thresholds.honest_rows(experiment, trained), experiment)


def scenario(quick: bool) -> Scenario:
    data = FashionMNIST(size=200 if quick else 2000)
    families: dict[str, list[Any]] = {
        "MLP": [MLP(width=width) for width in ([8, 64] if quick else [4, 16, 64, 256, 1024])],
        "CNN": [WideCNN(width=width) for width in ([2, 4] if quick else [2, 4, 8, 16])],
    }
    measures: list[Callable[..., dict[str, float]]] = [untrained, mislabelling]
    panels = [
        Sweep(
            title=f"{family}, {measure.__name__}",
            settings={
                "data": data,
                "strategy": "geomed",
                "optimizer": {"name": "adam", "lr": 0.003},
                "rounds": 20 if quick else 200,
                "evaluate_every": 200,
            },
            axes={"parameters D": {m.parameter_count(data): {"model": m} for m in models}},
            seeds=1 if quick else 3,
            measure=measure,
            obeys=["data", "strategy", "optimizer", "rounds", "dtype"],
            check=thresholds.check,
            guides=GUIDES,
            slopes=True,
        )
        for family, models in families.items()
        for measure in measures
    ]
    return Scenario(title=f"GeoMed, with H = {data.count:,} images of Fashion-MNIST", panels=panels)
