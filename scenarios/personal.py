"""Does a model of its own protect a source from attackers who own the global one?"""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from typing import Any

from fedpoison.sweeps import Scenario, Sweep


def regression(quick: bool, title: str, poisons: int) -> Sweep:
    """Each source has 50 data, so that alone it can learn at most 50 parameters."""
    return Sweep(
        title=title,
        settings={
            "data": {"name": "linear", "size": 2500, "noise": 0.5, "heterogeneity": 0.3},
            "model": "linear",
            "sources": 50,
            "local": {"steps": 10, "optimizer": {"lr": 0.03}},
            "algorithm": "ditto",
            "strategy": "geomed",
            "attack": "takeover",
            "poisons": poisons,
            "rounds": 20 if quick else 150,
            "evaluate_every": 1000,
        },
        axes={
            "data.dim": [3, 100] if quick else [3, 10, 30, 100, 300, 1000],
            "algorithm.strength": [0, 1] if quick else [0, 0.01, 0.1, 1, 10],
        },
        seeds=1 if quick else 3,
    )


def images(quick: bool, title: str, metric: str, attacks: dict[str, dict[str, Any]]) -> Sweep:
    """Each source has 100 images. The server takes the plain mean, so the attackers own it."""
    return Sweep(
        title=title,
        settings={
            "data": {"name": "fashion-mnist", "size": 4000},
            "model": "mlp",
            "normalize": True,
            "sources": 40,
            "partition": "dirichlet(alpha=1, balanced=true)",
            "batch": 20,
            "local": {"epochs": 1, "optimizer": {"lr": 0.05}},
            "algorithm": "ditto",
            "poisons": 8,
            "rounds": 10 if quick else 100,
            "evaluate_every": 1000,
        },
        axes={
            "algorithm.strength": [0, 1] if quick else [0, 0.01, 0.1, 1, 10],
            "attackers": attacks,
        },
        metric=metric,
        seeds=1 if quick else 3,
    )


def scenario(quick: bool) -> Scenario:
    """Every line is of the sources' own models under Ditto, on their own data."""
    backdoor = {"backdoor": {"attack": "backdoor"}}
    others = {"none": {"attack": "benign"}, "ipm": {"attack": "ipm(scale=5)"}}
    panels = [
        regression(quick, "Regression, no attack", 0),
        regression(quick, "Regression, 15 attackers against GeoMed", 15),
        images(quick, "Fashion-MNIST", "accuracy", backdoor | others),
        images(quick, "Fashion-MNIST, the backdoor", "attack_success", backdoor),
    ]
    return Scenario(title="Personal models under Ditto", panels=panels)
