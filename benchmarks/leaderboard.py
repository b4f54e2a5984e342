"""The leaderboard's command, untuned: its time, and its workers' memory."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

import psutil
import torch

from benchmarks.auto import TASK
from benchmarks.runs import images
from fedpoison.data import FashionMNIST

SEEDS = 3


def leaderboard(device: torch.device) -> Iterator[str]:
    """FEDPOISON_EARLIER may name a checkout of another version, which is then timed too."""
    if not isinstance(images(), FashionMNIST):
        yield "The leaderboard is timed on Fashion-MNIST, which is not at hand."
        return
    for checkout in filter(None, [TASK.parents[1], os.environ.get("FEDPOISON_EARLIER")]):
        with tempfile.TemporaryDirectory() as folder:
            seconds, peak = timed(Path(checkout), Path(folder, "out"), device)
        yield f"The leaderboard in {checkout}: {seconds:.0f} s, and {peak / 1e9:.2f} GB a worker."


def timed(checkout: Path, out: Path, device: torch.device) -> tuple[float, int]:
    """Its seconds, and the most bytes that any of its processes was seen to hold."""
    words = "compare", str(TASK), "--seeds", str(SEEDS), "--device", device.type, "--out", str(out)
    start, peak = time.perf_counter(), 0
    settings = os.environ | {"PYTHONPATH": str(checkout)}
    line = [sys.executable, "-m", "fedpoison", *words, "--attack", "auto(version=1)"]
    command = psutil.Popen(line, cwd=checkout, env=settings, stdout=DEVNULL, stderr=DEVNULL)
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, *(p.memory_info().rss for p in [command, *command.children()]))
        time.sleep(0.2)
    if command.returncode:
        raise RuntimeError(f"the leaderboard failed in {checkout}")
    return time.perf_counter() - start, peak
