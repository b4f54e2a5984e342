"""Does a model of its own protect a source from attackers who own the global one?"""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from typing import Any

from fedpoison.sweeps import Scenario, Sweep


def regression(quick: bool, title: str, rule: str, poisons: int) -> Sweep:
    """Each source has 50 data, so that alone it can learn at most 50 parameters."""
    return Sweep(
        title=title,
        settings={
            "data": {"name": "linear", "size": 2500, "noise": 0.5, "heterogeneity": 0.3},
            "model": "linear",
            "sources": 50,
            "local": {"steps": 10, "optimizer": {"lr": 0.03}},
            "algorithm": "ditto",
            "strategy": rule,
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


def images(quick: bool, title: str, metric: str, axes: dict[str, Any]) -> Sweep:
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
            "attack": "backdoor",
            "poisons": 8,
            "rounds": 10 if quick else 100,
            "evaluate_every": 1000,
        },
        axes=axes,
        metric=metric,
        seeds=1 if quick else 3,
    )


def scenario(quick: bool) -> Scenario:
    """Wherever the sources have models of their own, those are tested, on their own data."""
    backdoor = {"backdoor": {"attack": "backdoor"}}
    attackers = backdoor | {"none": {"attack": "benign"}, "ipm": {"attack": "ipm(scale=5)"}}
    strengths = {"algorithm.strength": [0.01, 1] if quick else [0.001, 0.01, 0.1, 1, 10]}
    widths = {"model.width": [4, 10] if quick else [10, 30, 100, 300]}
    ways = {"algorithm": ["fedavg", "fedper", "ditto"]}
    panels = [
        regression(quick, "Regression, no attack", "geomed", 0),
        regression(quick, "15 attackers against GeoMed", "geomed", 15),
        regression(quick, "1 attacker owns the mean", "mean", 1),
        images(quick, "Fashion-MNIST", "accuracy", strengths | {"attackers": attackers}),
        images(quick, "The backdoor", "attack_success", strengths),
        images(quick, "The backdoor, by width", "attack_success", widths | ways),
    ]
    return Scenario(title="Personal models under attack", panels=panels)
