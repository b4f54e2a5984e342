"""With the soft margin φ(γ) = 2√γ, a ReLU's gradients converge at any dimension (Theorem 6)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedpoison import Experiment, torch_stream
from fedpoison.convergence import rademacher_complexity
from fedpoison.data import Data, Dataset, Samples, Task
from fedpoison.sweeps import Scenario, Sweep

METRIC, RATE = "complexity / n", "n^(−1/12)"


class Crowded(Data):
    """Unit vectors (γ, 1/2, v), with a share √(t/0.7) of the |γ| under t, and a random v.

    The first axis has the soft margin. The second adds up in a sum of gradients, and through v a
    model can put the data that are near its boundary on either side.
    """

    size: int
    dim: int

    @property
    def task(self) -> Task:
        return Task.BINARY

    @property
    def count(self) -> int:
        return self.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.dim,)

    def load(self, seed: int) -> Dataset:
        ranks = torch.arange(1, self.size + 1)[:, None]
        margins = 0.7 * (ranks / self.size) ** 2 * (-1) ** ranks
        rest = torch.randn(self.size, self.dim - 2, generator=torch_stream(seed, "data"))
        rest *= (0.75 - margins**2).sqrt() / rest.norm(dim=1, keepdim=True)
        inputs = torch.cat([margins, torch.full_like(margins, 0.5), rest], dim=1)
        return Dataset(Samples(inputs, torch.zeros(self.size, dtype=torch.float64)))


def complexity(experiment: Experiment, *, soft: bool) -> dict[str, float]:
    inputs = experiment.data.load(experiment.seed).train.inputs.double()
    most = min(len(inputs), inputs.shape[1] // 2)
    margins, rest = inputs[:most, 0], inputs[:most, 2:]
    root = torch.linalg.cholesky(rest @ rest.T)

    def witnesses(signs: Tensor) -> Iterator[Tensor]:
        """The first axis, tilted until the k data nearest its boundary lie as their signs say."""
        for k in np.unique(np.geomspace(most / 32, most, 11).round().astype(int).clip(min=1)):
            moves = signs[:k] * margins[:k].abs() - margins[:k]
            tilt = rest[:k].T @ torch.cholesky_solve(moves[:, None], root[:k, :k])[:, 0]
            yield torch.cat([torch.tensor([1.0, 0]), tilt])

    found = rademacher_complexity(
        experiment,
        draws=3,
        starts=0,
        steps=0,
        candidates=witnesses,
        margin=(lambda gamma: 2 * gamma.sqrt()) if soft else None,
        device="cpu",
    )
    return {METRIC: found / len(inputs), RATE: math.pow(len(inputs), -1 / 12)}


def with_margin(experiment: Experiment) -> dict[str, float]:
    return complexity(experiment, soft=True)


def without(experiment: Experiment) -> dict[str, float]:
    return complexity(experiment, soft=False)


def scenario(quick: bool) -> Scenario:
    size, dim = (64, 256) if quick else (1024, 4096)
    sizes = [32, 128] if quick else [64, 128, 256, 512, 1024, 2048]
    dims = [16, 256] if quick else [16, 64, 256, 1024, 4096, 16_384]
    panels = [
        Sweep(
            title=f"{kind}, {fixed}",
            settings={"data": Crowded(size=size, dim=dim), "model": "relu"},
            axes={key: values},
            seeds=1 if quick else 2,
            measure=measure,
            obeys=["data.size", "data.dim", "model", "constraint", "dtype"],
            guides=[RATE] if key == "data.size" else [],
            slopes=key == "data.size",
        )
        for fixed, key, values in [
            (f"d = {dim:,}", "data.size", sizes),
            (f"n = {size:,}", "data.dim", dims),
        ]
        for kind, measure in (("Any model", without), ("With the margin", with_margin))
    ]
    title = "A lower bound on the Rademacher complexity of a ReLU's mean gradient"
    return Scenario(title=title, panels=panels)
