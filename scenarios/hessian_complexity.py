"""The smooth models' Hessians have a complexity of √n, at any dimension (Lemmas 12 and 13)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from fedpoison import Experiment
from fedpoison.convergence import hessian_complexity
from fedpoison.scenarios.gradient_gap import L2, MODELS, OBEYS
from fedpoison.sweeps import Scenario, Sweep


def complexity(experiment: Experiment) -> dict[str, float]:
    return {"complexity": hessian_complexity(experiment, device="cpu")}


def scenario(quick: bool) -> Scenario:
    smooth = {name: model for name, model in MODELS.items() if name != "Huber"}
    grid = [
        (
            "d = 100",
            {"dim": 100},
            {"data.size": [100, 400] + ([1600, 6400, 25_600] if not quick else [])},
        ),
        ("n = 500", {"size": 500}, {"data.dim": [10, 100] + ([1000, 10_000] if not quick else [])}),
    ]
    panels = [
        Sweep(
            title=title,
            settings={**L2, "data": fixed},
            axes={**axes, "learner": smooth},
            seeds=1 if quick else 3,
            measure=complexity,
            obeys=OBEYS,
            slopes=True,
        )
        for title, fixed, axes in grid
    ]
    return Scenario(title="E sup ‖Σ ε·∇²ℓ‖ over the ball, by search", panels=panels)
