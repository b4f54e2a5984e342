"""Independent CPU random streams, one for each purpose, so that runs with one seed stay paired."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def numpy_stream(seed: int, purpose: str, *index: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, index))


def torch_stream(seed: int, purpose: str, *index: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(_sequence(seed, purpose, index).generate_state(1)[0]))


@contextmanager
def seeded(
    seed: int, purpose: str, *index: int, device: torch.device | None = None
) -> Iterator[torch.Generator]:
    """Seed PyTorch's global generator for a while, for code that takes no other."""
    generator = torch.default_generator
    if device is not None and device.type == "cuda":
        generator = torch.cuda.default_generators[device.index or 0]
    state = generator.get_state()
    try:
        yield generator.manual_seed(torch_stream(seed, purpose, *index).initial_seed())
    finally:
        generator.set_state(state)


def _sequence(seed: int, purpose: str, index: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *index))
