"""Independent CPU random streams, one for each purpose, so that runs with one seed stay paired."""

import os
import random
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

GLOBAL_STATE = threading.RLock()
"""Held while a run borrows something that the whole process shares, such as a global generator."""

if hasattr(os, "register_at_fork"):  # in a child, the thread that held it would never let go
    os.register_at_fork(
        before=GLOBAL_STATE.acquire,
        after_in_parent=GLOBAL_STATE.release,
        after_in_child=GLOBAL_STATE.release,
    )


def numpy_stream(seed: int, purpose: str, *index: int) -> np.random.Generator:
    """The same numbers for the same seed, purpose and index."""
    return np.random.default_rng(_sequence(seed, purpose, index))


def torch_stream(seed: int, purpose: str, *index: int) -> torch.Generator:
    """As `numpy_stream`, for PyTorch."""
    return torch.Generator().manual_seed(int(_sequence(seed, purpose, index).generate_state(1)[0]))


@contextmanager
def seeded(
    seed: int, purpose: str, *index: int, device: torch.device | None = None
) -> Iterator[torch.Generator]:
    """Seed PyTorch's global generator for a while, for code that takes no other.

    Runs in other threads wait for their turn at it.
    """
    generator = torch.default_generator
    if device is not None and device.type == "cuda":
        current = torch.cuda.current_device()
        generator = torch.cuda.default_generators[current if device.index is None else device.index]
    with GLOBAL_STATE:
        state = generator.get_state()
        try:
            yield generator.manual_seed(torch_stream(seed, purpose, *index).initial_seed())
        finally:
            generator.set_state(state)


@contextmanager
def globally_seeded(
    seed: int, purpose: str, *index: int, device: torch.device | None = None
) -> Iterator[Callable[[int], None]]:
    """As `seeded`, with NumPy's and Python's global generators too, for users' own code.

    What it gives seeds the CPU's three again for one of many items, far faster than a new context.
    """
    first = int(numpy_stream(seed, purpose, *index).integers(2**32))

    def reseed(item: int) -> None:
        own = (first + 2654435761 * item) % 2**32
        torch.default_generator.manual_seed(own)
        np.random.seed(own)
        random.seed(own)

    with seeded(seed, purpose, *index), seeded(seed, purpose, *index, device=device):
        before = random.getstate(), np.random.get_state()
        try:
            reseed(0)
            yield reseed
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


def _sequence(seed: int, purpose: str, index: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *index))
