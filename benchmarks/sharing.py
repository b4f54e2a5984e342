"""What runs save by sharing the rounds before their attacks."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.runs import images
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.store.runs import Runtime, Store

ATTACKS = [
    "backdoor",
    "dba",
    "neurotoxin",
    "model-replacement",
    "constrain-and-scale",
    "class-flip",
]


def sharing(device: torch.device) -> Iterator[str]:
    def seconds(attacks: Sequence[str], rounds: int) -> tuple[float, float]:
        settings = {
            "data": images(),
            "model": "mlp",
            "sources": 100,
            "sampled": 10,
            "batch": 64,
            "local": {"epochs": 1},
            "compromised": True,
            "poisons": 4,
            "placed": 2,
            "attack_rounds": {"first": rounds - 20},
            "rounds": rounds,
        }
        plan = Sweep(settings=settings, axes={"attack": attacks}).plan()
        with TemporaryDirectory() as folder:
            wall, cpu = time.perf_counter(), time.process_time()
            run_cells(plan, Store(Path(folder)), Runtime(device=str(device)), 1)
            return time.perf_counter() - wall, time.process_time() - cpu

    seconds(ATTACKS[:1], 21)
    one, six = seconds(ATTACKS[:1], 620), seconds(ATTACKS, 620)
    for clock, alone, together in zip(("wall", "CPU"), one, six, strict=True):
        yield (
            f"Attacks from round 600 of 620, {clock} time: one takes {alone:.1f} s, and six "
            f"{together:.1f} s, which is {together / alone:.2f} single runs."
        )
