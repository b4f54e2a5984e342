"""The best model size follows H/P, and falls as the signal decays faster (§4.1)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fedpoison import Experiment, Result
from fedpoison.sweeps import Scenario, Sweep

BEST = "best dimension d"


def best_dimension(experiment: Experiment, run: Callable[..., Result]) -> dict[str, float]:
    """Sizes grow by √2 until the error has passed its least. A parabola in log d then places it."""
    width, errors = experiment.data.width, {}
    for dim in sorted({min(width, round(2 ** (step / 2))) for step in range(40)}):
        error = run(experiment.replace(model=experiment.model.replace(dim=dim))).metrics["error"]
        errors[dim] = error if math.isfinite(error) else math.inf
        if errors[dim] > 1.3 * min(errors.values()):
            break
    dims, place = list(errors), int(np.argmin(list(errors.values())))
    around = dims[max(0, place - 1) : place + 2]
    if len(around) < 3 or math.isinf(errors[around[-1]]):
        return {BEST: dims[place]}
    curve, slope, _ = np.polyfit(np.log(around), [errors[dim] for dim in around], 2)
    return {BEST: math.exp(-slope / (2 * curve))}


def scenario(quick: bool) -> Scenario:
    honest, ratios = (400, [10, 40]) if quick else (2000, [10, 20, 50, 100, 200])
    data = {"name": "linear", "size": honest, "dim": honest}
    common: dict[str, Any] = {
        "settings": {
            "data": data,
            "model": "linear",
            "strategy": "cwtm",
            "attack": "antimodel",
            "rounds": 40 if quick else 150,
        },
        "seeds": 1 if quick else 3,
        "measure": best_dimension,
        "obeys": ["data", "strategy", "attack", "level", "optimizer", "rounds", "ridge", "dtype"],
    }
    shares = {ratio: {"poisons": f"{100 / (ratio + 1):.6f}%"} for ratio in ratios}  # of them all
    by_ratio = Sweep(
        title="ω = 0.5",
        axes={"H/P": shares, "data.size": [honest // 2, honest, 2 * honest]},
        along="H/P",
        slopes=True,
        **common,
    )
    by_decay = Sweep(
        title=f"H = {honest:,} = 50·P",
        axes={
            "data.decay": [0.25, 1] if quick else [0.25, 0.5, 0.75, 1, 1.25],
            "data.noise": [0, 1],
            "poisons": [honest // 50],
        },
        along="data.decay",
        **common,
    )
    return Scenario(title="CwTM under antimodel poisons", panels=[by_ratio, by_decay])
