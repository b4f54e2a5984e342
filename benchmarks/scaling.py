"""The cost of a round beyond its kernels, and of a million participants."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import memory
from benchmarks.rounds import regression
from benchmarks.timing import milliseconds, profile
from fedpoison.gradients import kernels


def overhead(device: torch.device) -> Iterator[str]:
    run = regression(device, "cwtm", dim=10)
    whole = milliseconds(run, 1)
    if device.type != "cpu":
        yield f"A round at H = 5,000, d = 10: {whole:.3f} ms."
        return
    with patch.object(kernels, "call", wraps=kernels.call) as calls:
        run()
    inside = 0.0
    for call in calls.call_args_list:
        kernel, *arguments = (
            np.ascontiguousarray(a) if isinstance(a, np.ndarray) else a for a in call.args
        )
        inside += milliseconds(lambda k=kernel, a=arguments: k(*a))  # type: ignore[misc]
    shares = profile(run, 1000)
    within = shares.pop("all").ms / sum(share.ms for share in shares.values())
    yield (
        f"A round at H = 5,000, d = 10: {whole:.3f} ms, which is {within:.1f} times its calls to "
        f"kernels, and {whole / inside:.1f} times their {inside:.3f} ms in a loop of their own."
    )


def million(device: torch.device) -> Iterator[str]:
    for size in (10_000, 100_000, 1_000_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            time, peak = pool.submit(_alone, device, size).result()
        yield (
            f"H = {size:,}, d = 1,000, cwtm: {time:,.1f} ms a round, or "
            f"{1e6 * time / size:,.0f} ns a participant. "
            f"Peak memory {peak / 1e9:.2f} GB, for {size / 250e3:g} GB of features."
        )


def _alone(device: torch.device, size: int) -> tuple[float, int]:
    time = milliseconds(regression(device, "cwtm", size, 1000), 2)
    return time, memory.peak(device)
