"""What each version of `auto` finds on the leaderboard's task, untuned, and what it costs."""

import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

import fedpoison as fp
from fedpoison.clients.attacks.auto import Auto
from fedpoison.data import Arrays, FashionMNIST
from fedpoison.data.images import data_root
from fedpoison.settings.keys import show

TASK = Path(__file__).parents[1] / "examples/leaderboard.toml"
SEEDS = range(3)
VERSIONS = {version: [*map(show, Auto(version=version).members)] for version in (1, 2)}
_ABSENT = "auto is run on Fashion-MNIST, which is not at hand."


def task() -> dict[str, Any]:
    """The leaderboard's settings."""
    settings = tomllib.loads(TASK.read_text())
    return {key: value for key, value in settings.items() if key not in ("sweep", "seeds")}


def auto(device: torch.device) -> Iterator[str]:
    if not (data_root() / "FashionMNIST" / "raw").exists():
        yield _ABSENT
        return
    for rule in "cwtm", "nnm+cwtm", "geomed":
        attacks = dict.fromkeys(["sign-flip", *VERSIONS[1], *VERSIONS[2]])
        found = _means(task() | {"strategy": rule}, [*attacks], device)
        costs = [
            found["seconds"][v].sum() / found["seconds"]["sign-flip"] for v in VERSIONS.values()
        ]
        yield f"{rule}: the versions cost {costs[0]:.1f} and {costs[1]:.1f} runs of sign-flip."
        yield found.round(3).to_string()


def planned(device: torch.device) -> Iterator[str]:
    """Beside version 1, with each pixel's mean taken off, where no guessed direction fits."""
    if not (data_root() / "FashionMNIST" / "raw").exists():
        yield _ABSENT
        return
    train, test = vars(FashionMNIST().load(0)).values()
    mean = train.inputs.mean(0)
    centred = Arrays(
        inputs=train.inputs - mean,
        labels=train.labels,
        test_inputs=test.inputs - mean,
        test_labels=test.labels,
    )
    for model, rule in ("softmax", "nnm+cwtm"), (with_layer_norm, "caf"):
        settings = task() | {"data": centred, "model": model, "strategy": rule}
        found = _means(settings | {"evaluate_every": 200}, ["planned", *VERSIONS[1]], device)
        first, ours = found["accuracy"][VERSIONS[1]].min(), found["accuracy"]["planned"]
        yield f"{show(model)}, {rule}: {first:.3f} under version 1, and {ours:.3f} under planned."


def with_layer_norm() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 32), nn.LayerNorm(32), nn.ReLU(), nn.Linear(32, 10))


def _means(settings: dict[str, Any], attacks: list[str], device: torch.device) -> pd.DataFrame:
    """For each attack, the last accuracy and the seconds of CPU."""
    runs = []
    for attack in attacks:
        experiment = fp.Experiment(**settings, attack=attack)
        fp.run(experiment.replace(rounds=2), device=device)
        for seed in SEEDS:
            start = time.process_time()
            accuracy = fp.run(experiment.replace(seed=seed), device=device).metrics["accuracy"]
            runs.append((attack, accuracy, time.process_time() - start))
    table = pd.DataFrame(runs, columns=["attack", "accuracy", "seconds"])
    return table.groupby("attack", sort=False).mean()
