"""The same smooth learners, clean and under a fixed share of poison, as the dimension grows."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from typing import Any

from fedpoison.sweeps import Scenario, Sweep

BALL: dict[str, Any] = {"constraint": {"name": "l2", "radius": 3}}
RIDGE = {"ridge": "0.1/sqrt(n)"}
# For each model: its bounded data and their rate, then its Gaussian data and theirs.
MODELS: dict[str, tuple[Any, ...]] = {
    "glm": ({"name": "bounded-binary"}, 20, {"name": "logistic", "decay": 1}, 2),
    "robust-regression": (
        {"name": "bounded-real"},
        3,
        {"name": "linear", "decay": 1, "noise": 0.5},
        0.2,
    ),
}


def scenario(quick: bool) -> Scenario:
    honest = 400 if quick else 2000
    learning = {
        "clean": {"poisons": 0},
        "trimmed, no poison": {"strategy.f": honest // 20, "poisons": 0},
        "poisoned, per datum": {"poisons": honest // 20},
        "poisoned, 40 + 2 sources": {"sources": 40, "poisons": 2},
    }
    dims = [10, 100] if quick else [3, 10, 30, 100, 300, 1000, 3000]
    panels = [
        Sweep(
            title=f"{'GLM' if model == 'glm' else 'Tukey'}: {title}",
            settings={
                "data": {**data, "size": honest},
                "model": model,
                **restraint,
                "strategy": "cwtm",
                "attack": "antimodel",
                "optimizer": {"lr": lr},
                "rounds": 30 if quick else 200,
                "stop_norm": "0.01/sqrt(n)",
                "evaluate_every": 50,
                "diagnostics": False,
            },
            axes={"data.dim": dims, "learning": learning},
            seeds=1 if quick else 3,
        )
        for model, (bounded, rate, gaussian, gaussian_rate) in MODELS.items()
        for title, data, restraint, lr in [
            ("‖x‖ ≤ 1, ‖w‖ ≤ 3", bounded, BALL, rate),
            ("‖x‖ ≤ 1, a ridge", bounded, RIDGE, rate),
            ("normal x, ‖w‖ ≤ 3", gaussian, BALL, gaussian_rate),
        ]
    ]
    title = f"{honest:,} honest data, and 5% as many antimodel attackers against CwTM"
    return Scenario(title=title, panels=panels)
