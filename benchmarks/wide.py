"""Whole jobs through each interface that users call, the slowest first."""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import TensorDataset

import fedpoison as fp
from benchmarks.auto import TASK
from benchmarks.runs import images
from fedpoison.clients import Attack
from fedpoison.data import FashionMNIST
from fedpoison.strategies import Rule

Jobs = Iterator[tuple[str, Callable[[], Any]]]

_SHOWN = 6  # of the rules, and of the attacks
_STUDY = """
data = "linear(size=200, dim=20)"
model = "linear"
sources = 20
attack = "ipm"
rounds = 20
seeds = 3
[sweep]
"model.dim" = [2, 5, 10, 20]
poisons = [1, 3, 5]
strategy = ["mean", "cwtm", "cwmed", "geomed", "krum", "clipmean"]
"""


def wide(device: torch.device) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        jobs = [*_commands(Path(folder), device), *_calls(Path(folder), device)]
        yield from _slowest([(_seconds(job), name) for name, job in jobs])
        for key, kind in ("strategy", Rule), ("attack", Attack):
            yield from _slowest([*_each(key, kind.built_in(), device)])[:_SHOWN]


def _slowest(times: list[tuple[float, str]]) -> list[str]:
    return [f"{seconds:7.2f} s  {name}" for seconds, name in sorted(times, reverse=True)]


def _seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _commands(folder: Path, device: torch.device) -> Jobs:
    def command(*words: str) -> Callable[[], Any]:
        line = [sys.executable, "-m", "fedpoison", *words]
        return partial(subprocess.run, line, cwd=folder, check=True, capture_output=True)

    (folder / "study.toml").write_text(_STUDY)
    _census().to_csv(folder / "census.csv", index=False)
    on = "--device", device.type
    yield "fedpoison run, 216 small runs", command("run", "study.toml", "--out", "study", *on)
    yield "fedpoison report, of those", command("report", "study")
    if isinstance(images(), FashionMNIST):
        dry_run = command("compare", str(TASK), "--dry-run", *on)
        yield "fedpoison compare --dry-run, of the leaderboard", dry_run
    yield "fedpoison audit, 32,000 rows", command("audit", "census.csv", "--label", "rich")


def _census() -> pd.DataFrame:
    """With the sizes of the Adult data set: 6 numbers, and 8 columns of 100 categories in all."""
    stream, count = np.random.default_rng(0), 32_000
    table = pd.DataFrame(stream.normal(size=(count, 6)).round(2)).add_prefix("number ")
    score = table.iloc[:, :3].sum(axis=1) + stream.logistic(size=count)
    for place, size in enumerate((9, 16, 7, 15, 6, 5, 2, 40)):
        codes = stream.choice(size, count, p=stream.dirichlet(np.ones(size)))
        table[f"kind {place}"] = [f"k{code}" for code in codes]
        score += stream.normal(size=size)[codes] / 2
    return table.assign(rich=np.where(score > 1, "yes", "no"))


def _calls(folder: Path, device: torch.device) -> Jobs:
    data, run = images(6000), partial(_run, device)
    train = data.load(0).train
    pairs, module = TensorDataset(train.inputs, train.labels), run(rounds=100, batch=100).module()
    for rule in "cwtm", "cwmed", "geomed":
        certify = partial(fp.certify, module, pairs, rule, device=device)
        yield f"fp.certify, an MLP on 6,000 images, {rule}", certify
    local = {"sources": 10, "batch": 2, "local": {"epochs": 10}, "model": "softmax", "rounds": 1}
    yield "fp.run, one round of 3,000 local steps", partial(run, **local)
    many = {"sources": 3000, "local": {"epochs": 1}, "model": "softmax", "strategy": "cwmed"}
    yield "fp.run, 3,000 sources, 10 rounds", partial(run, **many)
    yield "fp.run, a CNN per datum, 10 rounds of 100", partial(run, model="cnn", batch=100)
    base = fp.Experiment(data=data, model="mlp", sources=20, batch=25, poisons=4, attack="ipm")
    where: dict[str, Any] = {"out": folder / "board", "jobs": 1, "device": device.type}
    rules = ["cwtm", "krum"]
    compare = partial(
        fp.compare, base.replace(rounds=30), rules, ["auto(version=1)"], seeds=1, **where
    )
    yield "fp.compare, 2 rules under auto(version=1), 30 rounds", compare


def _run(device: torch.device, **keys: Any) -> fp.Result:
    usual = {"data": images(6000), "model": "mlp", "rounds": 10, "evaluate_every": 1000}
    return fp.run(fp.Experiment(**usual | keys), device=device)


def _each(key: str, names: Any, device: torch.device) -> Iterator[tuple[float, str]]:
    """Those that need no further setting."""
    keys = {"sources": 40, "batch": 25, "poisons": 8, "strategy": "cwtm", "attack": "ipm"}
    for name in names:
        with suppress(fp.ConfigError):
            job = partial(_run, device, **keys | {key: name})
            job(rounds=1)
            yield _seconds(job), f"fp.run, 40 + 8 sources, an MLP, 10 rounds, {key} = {name}"
