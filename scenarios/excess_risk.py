"""Smooth non-convex learners on honest data: excess risk against n and against d."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from dataclasses import replace

from fedpoison.scenarios.gradient_gap import panels
from fedpoison.sweeps import Scenario, Sweep

# As high as each loss's curvature allows in the ℓ2 ball. The cube has more, and gets a third.
RATES = {"GLM, logistic": 24, "GLM, probit": 9, "Tukey": 3, "Huber": 3}


def trained(sweep: Sweep, quick: bool) -> Sweep:
    """The norm-based setting has Theorem 9's ridge term, and the others Proposition 3's stop."""
    models, scale = sweep.axes["learner"], 1 / 3 if sweep.title.startswith("Sparse") else 1
    assert isinstance(models, dict)
    learners = {
        name: {**keys, "optimizer.lr": scale * RATES[name]} for name, keys in models.items()
    }
    settings = {**sweep.settings, "rounds": 300, "evaluate_every": 50, "stop_norm": "0.01/sqrt(n)"}
    if sweep.title.startswith("Norm-based"):
        settings |= {"constraint": None, "ridge": "0.1/sqrt(n)", "rounds": 300 if quick else 3000}
    return replace(sweep, settings=settings, axes={**sweep.axes, "learner": learners})


def scenario(quick: bool) -> Scenario:
    sweeps = [replace(trained(sweep, quick), seeds=1 if quick else 8) for sweep in panels(quick)]
    return Scenario(title="Near-stationary points, on honest data", panels=sweeps)
