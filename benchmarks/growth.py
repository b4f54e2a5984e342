"""How time and memory grow when one thing is ten times as large."""

import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil
import torch

import fedpoison as fp
from benchmarks.memory import peak
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.store.runs import Runtime, Store

Work = Callable[[torch.device, int], object]


def _run(device: torch.device, size: int, **settings: Any) -> object:
    common = {"data": {"name": "logistic", "size": size, "dim": 100}, "tolerance": 0}
    common |= {"strategy": "cwtm", "attack": "alie", "poisons": 2}
    return fp.run(fp.Experiment(**common | settings), device=device)


def all_sources(device: torch.device, scale: int) -> object:
    settings = {"model": "mlp", "batch": 10, "local": {"epochs": 1}, "rounds": 10}
    return _run(device, 4000 * scale, sources=200 * scale, **settings)


def own_models(device: torch.device, scale: int) -> object:
    settings = {"model": "mlp", "batch": 10, "local": {"epochs": 1}, "rounds": 10}
    return _run(device, 4000 * scale, sources=200 * scale, algorithm="ditto", **settings)


def sampled_sources(device: torch.device, scale: int) -> object:
    settings = {"model": "mlp", "batch": 10, "local": {"epochs": 1}, "rounds": 200}
    return _run(device, 100_000, sources=500 * scale, sampled=10, **settings)


def rounds(device: torch.device, scale: int) -> object:
    return _run(device, 200, model="logistic", rounds=2000 * scale)


def parameters(device: torch.device, scale: int) -> object:
    return _run(device, 2000, model=f"mlp(width={200 * scale})", batch=200, rounds=30)


def runs(device: torch.device, scale: int) -> object:
    settings = {"data": {"name": "linear", "size": 100, "dim": 10}, "model": "linear", "rounds": 10}
    with tempfile.TemporaryDirectory() as folder, redirect_stderr(StringIO()):
        sweep = Sweep(settings=settings, seeds=100 * scale)
        runtime = Runtime.of("local", str(device), 1, None, 0)
        return run_cells(sweep.plan(), Store(Path(folder, "out")), runtime, 1).table()


CASES: dict[str, Work] = {
    "2,000 sources, not 200, that all take part": all_sources,
    "2,000 sources, not 200, that each train a model of their own": own_models,
    "5,000 sources, not 500, of which 10 take part": sampled_sources,
    "20,000 rounds, not 2,000": rounds,
    "204,001 parameters, not 20,401": parameters,
    "1,000 runs in a sweep, not 100": runs,
}


def growth(device: torch.device) -> Iterator[str]:
    for name, work in CASES.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            (before, less), (after, more) = pool.submit(_measured, work, device).result()
        yield (
            f"{name}: {after / before:.1f} times the time ({after:.1f} s), and a peak of "
            f"{more / 1e6:,.0f} MB over the idle process, not {less / 1e6:,.0f}."
        )


def _measured(work: Work, device: torch.device) -> list[tuple[float, int]]:
    _run(device, 200, model="mlp", sources=10, local={}, rounds=1)  # imports
    idle = psutil.Process().memory_info().rss if device.type == "cpu" else 0
    work(device, 1)  # kernels
    found = []
    for scale in (1, 10):
        start = time.perf_counter()
        work(device, scale)
        found.append((time.perf_counter() - start, peak(device) - idle))
    return found
