"""The generators of random numbers that users' code may hold: NumPy's, Python's and PyTorch's."""

import random
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

KINDS = (np.random.Generator, np.random.RandomState, random.Random, torch.Generator)


def is_global(generator: Any) -> bool:
    """Code holds one of these through a bound method, such as an imported `numpy.random.rand`."""
    methods: tuple[Any, ...] = (np.random.rand, random.random)
    return any(
        generator is own for own in (torch.default_generator, *(m.__self__ for m in methods))
    )


def state_of(generator: Any) -> Any:
    """A copy, for `kept` or for a hash."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def checksum(generator: Any) -> int:
    """Of its state."""
    state = state_of(generator)
    with np.printoptions(threshold=2**31):
        return zlib.crc32(repr(state.tolist() if torch.is_tensor(state) else state).encode())


def reseed(generator: Any, seed: int) -> None:
    """In place."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)


@contextmanager
def kept(generators: Iterable[Any]) -> Iterator[None]:
    """Afterwards, they are as they were."""
    states = [(generator, state_of(generator)) for generator in generators]
    try:
        yield
    finally:
        for generator, state in states:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = state
            elif isinstance(generator, random.Random):
                generator.setstate(state)
            else:
                generator.set_state(state)
