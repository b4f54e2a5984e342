"""Independent CPU random streams, one for each purpose, so that runs with one seed stay paired."""

import os
import random
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import numpy as np
import torch

from fedpoison.support import generators
from fedpoison.support.backends import CPU, backend

GLOBAL_STATE = threading.RLock()
"""Held while a run borrows something that the whole process shares, such as a global generator."""
_held: ContextVar[Mapping[Any, int]] = ContextVar("held", default=MappingProxyType({}))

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
    """A CPU generator for one purpose, which shares no numbers with a run's other streams.

    Examples:
        >>> first, again = (torch_stream(0, "my noise") for _ in range(2))
        >>> bool(torch.rand(1, generator=first) == torch.rand(1, generator=again))
        True
    """
    return torch.Generator().manual_seed(int(_sequence(seed, purpose, index).generate_state(1)[0]))


@contextmanager
def seeded(
    seed: int, purpose: str, *index: int, device: torch.device | None = None
) -> Iterator[torch.Generator]:
    """Seed PyTorch's, NumPy's and Python's global generators for a while, for users' code.

    It gives PyTorch's for the device. Runs in other threads wait for their turn.
    """
    of_torch = backend(device).generators()
    with GLOBAL_STATE, generators.kept([*of_torch, *_held.get()]):
        python_state, numpy_state = random.getstate(), _numpy_state()
        # This is where `default_rng()` gets a seed that it was not given.
        entropy = vars(np.random.bit_generator)
        systems, entropy["randbits"] = entropy["randbits"], random.getrandbits
        try:
            seed_again(seed, purpose, *index, device=device)
            yield of_torch[-1]
        finally:
            entropy["randbits"] = systems
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def holding(own: Iterable[Any]) -> Iterator[None]:
    """Within this, `seeded` treats these generators of a user's as it does the global ones.

    Their seeds depend on the state that they have now, so that the user's own seed still counts.
    """
    with GLOBAL_STATE:
        held = {generator: generators.checksum(generator) for generator in own}
    token = _held.set({**held, **_held.get()})
    try:
        yield
    finally:
        _held.reset(token)


def _seed_held(seed: int) -> None:
    for generator, checksum in _held.get().items():
        generators.reseed(generator, seed ^ checksum)


def seed_again(seed: int, purpose: str, *index: int, device: torch.device | None = None) -> None:
    """Within `seeded`: start the numbers that a new context would give, at a third of its cost."""
    # Three seeds, since all three are Mersenne Twisters, and would otherwise draw alike.
    for_torch, for_numpy, for_python = _sequence(seed, purpose, index).generate_state(3).tolist()
    for generator in backend(device).generators():
        generator.manual_seed(for_torch)
    np.random.seed(for_numpy)
    random.seed(for_python)
    _seed_held(for_python)


def draws(work: Callable[[], object], device: torch.device | None = None) -> bool:
    """Whether some work takes numbers from any global generator. They are left as they were."""

    def states() -> list[object]:
        of_torch = [generator.get_state().tolist() for generator in backend(device).generators()]
        return [of_torch, _numpy_state(), random.getstate(), *map(generators.checksum, _held.get())]

    with seeded(0, "trial", device=device):
        before = states()
        work()
        return states() != before


@contextmanager
def globally_seeded(
    seed: int, purpose: str, *index: int, device: torch.device | None = None
) -> Iterator[Callable[[int], None]]:
    """As `seeded`, for work on many items that each need numbers of their own.

    What it gives seeds the CPU's three again for one item, far faster than a new context.
    """
    first = _first_seed(seed, purpose, index)
    with seeded(seed, purpose, *index, device=device):
        _seed_cpu(first)
        yield lambda item: _seed_cpu((first + 2654435761 * item) % 2**32)


def seed_globally(seed: int, purpose: str, *index: int, device: torch.device | None = None) -> None:
    """Within `seeded`: start the numbers that `globally_seeded` would give."""
    if backend(device) is not CPU:
        seed_again(seed, purpose, *index, device=device)
    _seed_cpu(_first_seed(seed, purpose, index))


def _first_seed(seed: int, purpose: str, index: tuple[int, ...]) -> int:
    return int(numpy_stream(seed, purpose, *index).integers(2**32))


def _seed_cpu(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)
    _seed_held(seed)


def _numpy_state() -> dict[str, Any]:
    """With a list for its array, which can be compared, and is twenty times as quick to restore."""
    state = np.random.get_state(legacy=False)
    if "key" in state["state"]:
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


def _sequence(seed: int, purpose: str, index: tuple[int, ...]) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *index))


def unseeded(*index: int) -> AbstractContextManager[object]:
    """For code that draws from no global generator."""
    return nullcontext()
