"""Attackers lead a network to a model of their choice, with gradients and with data (§5.2)."""

from fedpoison.cli import run_script

if __name__ == "__main__":
    run_script(__file__)

from typing import Any

import fedpoison as fp
from fedpoison.sweeps import Scenario, Sweep


def scenario(quick: bool) -> Scenario:
    honest = 200 if quick else 500
    common: dict[str, Any] = {
        "data": {"name": "fashion-mnist", "size": honest},
        "model": {"name": "mlp", "width": 8 if quick else 16},
    }
    # The chosen model has learnt to call each class y the class 9 − y.
    flipping = {"sources": 1, "compromised": True, "attack": "label-flip", "poisons": 1}
    chosen = fp.run(fp.Experiment(**common, **flipping, rounds=100, seed=99), device="cpu")
    matching = {"name": "matching", "together": True, "steps": 4 if quick else 40}
    sent: dict[str, dict[str, Any]] = {
        "gradients": {},
        "data": {"level": "data", "poison_data": {"inversion": matching}},
    }
    shares = [0.3, 1] if quick else [0.1, 0.3, 1]
    panels = [
        Sweep(
            title=f"{rule}: {shown}",
            settings={
                **common,
                "strategy": rule,
                "attack": {"name": "takeover", "target": chosen},
                "optimizer": {"lr": rate},
                "rounds": 10 if quick else 50,
            },
            axes={"sent": sent, "poisons": [int(share * honest) for share in shares]},
            seeds=1 if quick else 2,
            metric=metric,
            along="poisons",
        )
        for metric, shown in {"target_distance": "parameters", "accuracy": "behaviour"}.items()
        for rule, rate in {"Mean": 0.2, "ClipMean": 0.5, "GeoMed": 0.5}.items()
    ]
    title = f"An MLP is led to a model that mislabels, beside {honest} honest images"
    return Scenario(title=title, panels=panels)
