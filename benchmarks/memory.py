"""The memory that sampled local training takes, against the number of sources."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

import fedpoison as fp
from fedpoison.data import Arrays


def peak(device: torch.device) -> int:
    """The most bytes that this process has held."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def sources(device: torch.device) -> Iterator[str]:
    for count in (100, 1000, 10_000):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            used = pool.submit(_alone, device, count).result()
        yield f"ResNet-18 with 10 of {count:,} sources: peak memory {used / 1e9:.2f} GB."


def _alone(device: torch.device, count: int) -> int:
    """On noise of CIFAR-10's shape and training size, so that nothing is downloaded."""
    pixels = np.random.default_rng(0).random((50_000, 3, 32, 32), np.float32)
    labels = np.arange(len(pixels)) % 10
    data = Arrays(inputs=pixels, labels=labels, test_inputs=pixels[:100], test_labels=labels[:100])
    experiment = fp.Experiment(
        data=data,
        model="resnet-18",
        sources=count,
        sampled=10,
        batch=5,
        local={"steps": 1, "optimizer": {"lr": 0.01, "momentum": 0.9}},
        strategy="mean(weighted=true)",
        rounds=3,
    )
    fp.run(experiment, device=device)
    return peak(device)
