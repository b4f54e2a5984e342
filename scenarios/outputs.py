"""With more outputs or classes, a model of the same size takes more attackers (§5.2)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import torch
from torch import Tensor

from fedpoison import Experiment, thresholds, torch_stream
from fedpoison.data import Data, Dataset, Samples, Task
from fedpoison.models import LinearModel
from fedpoison.sweeps import Scenario, Sweep

CONJECTURE = "conjecture √(c/D)"


class Mapped(Data):
    """Gaussian features, and c scores from a random linear map: the labels, or their best class."""

    size: int
    features: int
    scores: int
    classify: bool

    @property
    def task(self) -> Task:
        return Task.CLASSES if self.classify else Task.REGRESSION

    @property
    def count(self) -> int:
        return self.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.features,)

    @property
    def outputs(self) -> int:
        return self.scores

    def load(self, seed: int) -> Dataset:
        stream = torch_stream(seed, "data")
        truth = torch.randn(self.features, self.scores, generator=stream) / self.features**0.5
        inputs = torch.randn(self.size, self.features, generator=stream)
        scores = (inputs @ truth).double()
        return Dataset(Samples(inputs, scores.argmax(1) if self.classify else scores))


class LeastSquares(LinearModel):
    """Of several outputs."""

    tasks = (Task.REGRESSION,)

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self.residuals(scores, labels).square().sum(1) / 2

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        return scores - labels


def share(experiment: Experiment) -> dict[str, float]:
    data, needed = experiment.data, thresholds.to_hold(experiment, "untrained").gradients
    estimate = (data.outputs / experiment.model.parameter_count(data)) ** 0.5
    return {"poisoners_per_honest": needed / experiment.honest_rows, CONJECTURE: estimate}


def scenario(quick: bool) -> Scenario:
    honest, dim = (2000, 256) if quick else (100_000, 2048)
    counts = [4, 16] if quick else [4, 8, 16, 32, 64]
    panels = [
        Sweep(
            title=title,
            settings={
                "data": Mapped(size=honest, features=dim // 4, scores=4, classify=classify),
                "model": "softmax" if classify else LeastSquares(),
                "strategy": "geomed",
            },
            axes={axis: {c: {"data.scores": c, "data.features": dim // c} for c in counts}},
            seeds=1 if quick else 3,
            measure=share,
            obeys=["data.size", "strategy", "sources", "dtype"],
            check=thresholds.check,
            guides=[CONJECTURE],
            slopes=True,
        )
        for title, axis, classify in [
            ("Regression", "outputs c", False),
            ("Classification", "classes c", True),
        ]
    ]
    title = f"Holding the untrained model against GeoMed, with D = {dim:,} parameters"
    return Scenario(title=title, panels=panels)
