"""The smooth models' Hessians have a complexity of √n, at any dimension (Lemmas 12 and 13)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fedpoison import Experiment
from fedpoison.cli import run_script
from fedpoison.convergence.search import Search
from fedpoison.scenarios.gradient_gap import L2, MODELS
from fedpoison.support.streams import torch_stream
from fedpoison.sweeps import Scenario, Sweep

DRAWS, STEPS, POWERS = 4, 12, 4


@torch.enable_grad()
def largest(function: Callable[[Tensor], Tensor], point: Tensor, radius: float) -> float:
    """A lower bound on the Hessian's spectral norm in a ball: power steps and ascent, in turn."""
    best, direction = 0.0, normalize(point.flip(0), dim=0)
    for step in range(STEPS):
        point = (point * (radius / point.norm()).clamp(max=1)).detach().requires_grad_()
        (gradient,) = torch.autograd.grad(function(point), point, create_graph=True)
        for _ in range(POWERS):
            (image,) = torch.autograd.grad(gradient @ direction, point, create_graph=True)
            direction = normalize(image.detach(), dim=0)
        best = max(best, image.norm().item())
        (slope,) = torch.autograd.grad(image.norm(), point)
        point = point + radius * 0.05 ** (step / STEPS) * normalize(slope, dim=0)
    return best


def complexity(experiment: Experiment) -> dict[str, float]:
    """E sup ‖Σ ε·∇²ℓ(w)‖, over random signs ε."""
    search, total = Search(experiment, "cpu", 0, 0), 0.0
    for draw in range(DRAWS):
        stream = torch_stream(experiment.seed, "signs", draw)
        signs = 2.0 * torch.randint(2, (len(search.train),), generator=stream) - 1

        def signed(w: Tensor, signs: Tensor = signs) -> Tensor:
            return (search.losses(w, search.train) * signs).sum()

        start = normalize(torch.randn(search.learner.dim, generator=stream), dim=0)
        total += largest(signed, start, L2["constraint"]["radius"])
    return {"complexity": total / DRAWS}


def scenario(quick: bool) -> Scenario:
    smooth = {name: model for name, model in MODELS.items() if name != "Huber"}
    grid = [
        ("d = 100", {"dim": 100}, {"data.size": [100, 400] + [1600, 6400, 25_600] * (not quick)}),
        ("n = 500", {"size": 500}, {"data.dim": [10, 100] + [1000, 10_000] * (not quick)}),
    ]
    panels = [
        Sweep(
            title=title,
            settings={**L2, "data": fixed},
            axes={**axes, "learner": smooth},
            seeds=1 if quick else 3,
            measure=complexity,
            slopes=True,
        )
        for title, fixed, axes in grid
    ]
    return Scenario(title="E sup ‖Σ ε·∇²ℓ‖ over the ball, by search", panels=panels)


if __name__ == "__main__":
    run_script(__file__)
