"""What `auto` finds on the leaderboard's task, untuned, and what it costs in plain runs."""

import time
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import torch

import fedpoison as fp
from fedpoison.clients.attacks.auto import Auto
from fedpoison.data.images import data_root
from fedpoison.settings.keys import show

TASK = Path(__file__).parents[1] / "examples/leaderboard.toml"
SEEDS = range(3)


def auto(device: torch.device) -> Iterator[str]:
    if not (data_root() / "FashionMNIST" / "raw").exists():
        yield "auto is timed on Fashion-MNIST, which is not at hand."
        return
    settings = tomllib.loads(TASK.read_text())
    settings = {key: value for key, value in settings.items() if key not in ("sweep", "seeds")}

    def timed(experiment: fp.Experiment) -> tuple[float, float, float]:
        """Its accuracy, its probes a round, and its seconds of CPU."""
        start = time.process_time()
        result = fp.run(experiment, device=device)
        probes = result.history["probes"].mean() if "probes" in result.history else 0.0
        return result.metrics["accuracy"], probes, time.process_time() - start

    for rule in ("cwtm", "nnm+cwtm", "geomed"):
        attacked = fp.Experiment(**settings, strategy=rule, attack="persistent")
        timed(attacked.replace(rounds=2))
        plain, runs = 0.0, defaultdict(list)
        for seed in SEEDS:
            plain += timed(attacked.replace(attack="sign-flip", seed=seed))[2]
            for member in Auto().members:
                runs[show(member)].append(timed(attacked.replace(attack=member, seed=seed)))
        means = {name: [*map(mean, zip(*own, strict=True))] for name, own in runs.items()}
        cost = sum(seconds for *_, seconds in means.values()) * len(SEEDS) / plain
        yield f"{rule}: auto costs {cost:.1f} runs of sign-flip, each {plain / len(SEEDS):.1f} s."
        for name, (accuracy, probes, _) in means.items():
            yield f"  {name}: accuracy {accuracy:.3f}, {probes:.1f} probes a round"
