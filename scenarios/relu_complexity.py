"""One ReLU's gradients have complexity √(dn), unless a margin is asked of it (Theorems 5, 6)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedpoison import Experiment
from fedpoison.convergence import rademacher_complexity
from fedpoison.data import AppendixD
from fedpoison.sweeps import Scenario, Sweep


def witnesses(data: AppendixD, signs: Tensor) -> Iterator[Tensor]:
    """Switch off the rows whose signs sum against the rest: all of them, or only the worst few.

    The fewer rows are off, the wider the margin.
    """
    sums = signs.view(data.dim, -1).sum(1)
    for wanted in (sums, -sums):
        rank, against = wanted.argsort().argsort(), int((wanted < 0).sum())
        for off in {0, *np.geomspace(1, max(1, against), 8).round().tolist()}:
            yield data.switching_on(rank >= off)


def complexity(experiment: Experiment, margin: float = 0) -> dict[str, float]:
    assert isinstance(experiment.data, AppendixD)
    found = rademacher_complexity(
        experiment,
        starts=0,
        steps=0,
        candidates=partial(witnesses, experiment.data),
        margin=(lambda gamma: torch.as_tensor(gamma >= margin)) if margin else None,
        device="cpu",
    )
    return {"complexity": found}


def with_margin(experiment: Experiment) -> dict[str, float]:
    return complexity(experiment, 0.03)


def scenario(quick: bool) -> Scenario:
    size = 3**6 if quick else 3**8  # each row is repeated an odd number of times
    dims = [3**k for k in range(2, 6 if quick else 7)]
    sizes = [81 * 3**k for k in range(1, 4 if quick else 6)]
    grid = [
        ("d = 81", {"dim": 81}, {"data.size": sizes}, complexity),
        (f"n = {size:,}", {"size": size}, {"data.dim": dims}, complexity),
        (f"n = {size:,}, with a margin of 0.03", {"size": size}, {"data.dim": dims}, with_margin),
    ]
    panels = [
        Sweep(
            title=title,
            settings={"data": {"name": "appendix-d", **fixed}, "model": "relu"},
            axes=axes,
            seeds=1 if quick else 3,
            measure=measure,
            obeys=["data.size", "data.dim", "model", "constraint", "dtype"],
            slopes=True,
        )
        for title, fixed, axes, measure in grid
    ]
    title = "A lower bound on the Rademacher complexity of a ReLU's gradients, on Appendix D's data"
    return Scenario(title=title, panels=panels)
