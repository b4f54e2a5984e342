"""Independent CPU random streams, one for each purpose, so that runs with one seed stay paired."""

import zlib

import numpy as np
import torch


def numpy_stream(seed: int, purpose: str, *index: int) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, purpose, index))


def torch_stream(seed: int, purpose: str, *index: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(_sequence(seed, purpose, index).generate_state(1)[0]))


def _sequence(seed: int, purpose: str, index: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *index))
