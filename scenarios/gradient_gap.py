"""The largest gap between sample and population gradients falls as 1/√n, at any dimension."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import math
from typing import Any

from fedpoison import Experiment
from fedpoison.convergence import gradient_gap
from fedpoison.sweeps import Scenario, Sweep

MODELS: dict[str, dict[str, Any]] = {
    "GLM, logistic": {"data.name": "bounded-binary", "model": "glm"},
    "GLM, probit": {
        "data.name": "bounded-binary",
        "data.link": "probit",
        "model": {"name": "glm", "link": "probit"},
    },
    "Tukey": {"data.name": "bounded-real", "model": "robust-regression"},
    "Huber": {"data.name": "bounded-real", "model": {"name": "robust-regression", "loss": "huber"}},
}
L2: dict[str, Any] = {"data": {}, "constraint": {"name": "l2", "radius": 3}}  # ‖β‖₂ = √6
L1: dict[str, Any] = {
    "data": {"ball": "linf", "sparsity": 3},
    "constraint": {"name": "l1", "radius": math.sqrt(3 * 3)},  # ‖β‖₁, as Theorem 3 asks
}
OBEYS = ["data", "model", "constraint", "dtype"]  # all that the estimators read


def panels(quick: bool, **common: Any) -> list[Sweep]:
    """The three settings of Theorems 3 and 4: against n, and then against d."""
    sizes = [100, 400, 1600] if quick else [100, 300, 1000, 3000, 10_000]
    grid = [
        ("Norm-based", L2, "dim", 100 if quick else 1000, sizes),
        ("Low-dimensional", L2, "dim", 5, [4 * size for size in sizes]),
        ("Sparse", L1, "dim", 30 if quick else 100, sizes),
        ("Norm-based", L2, "size", 500, [10, 100, 1000] + ([10_000] if not quick else [])),
        ("Low-dimensional", L2, "size", 2000 if quick else 10_000, [2, 5, 10, 20]),
        (
            "Sparse",
            L1,
            "size",
            200 if quick else 500,
            [10, 100] + ([300, 1000, 3000] if not quick else []),
        ),
    ]
    models = {name: MODELS[name] for name in list(MODELS)[:: 2 if quick else 1]}
    return [
        Sweep(
            title=f"{name}, {'d' if fixed == 'dim' else 'n'} = {value:,}",
            settings={**setting, "data": {**setting["data"], fixed: value}},
            axes={"data.size" if fixed == "dim" else "data.dim": swept, "learner": models},
            seeds=1 if quick else 5,
            slopes=True,
            **common,
        )
        for name, setting, fixed, value, swept in grid
    ]


def gap(experiment: Experiment) -> dict[str, float]:
    return {"gradient_gap": gradient_gap(experiment, starts=1, steps=12, device="cpu")}


def scenario(quick: bool) -> Scenario:
    title = "sup ‖∇L̂ − ∇L‖ over the ball, by search: ℓ2 norm, and ℓ∞ where sparse"
    return Scenario(title=title, panels=panels(quick, measure=gap, obeys=OBEYS))
