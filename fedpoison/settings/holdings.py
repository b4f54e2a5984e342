"""What users' code holds, and what a run does so that this cannot carry over to the next."""

import random
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from fedpoison.settings import helpers, plugins, reach
from fedpoison.settings.digests import Survey, generator_state, held, surveyed
from fedpoison.support.streams import GLOBAL_STATE, globally_seeded

_READERS = re.compile(
    r"open|read|read_\w+|load|load_file|safe_open|loadtxt|genfromtxt|fromfile|imread|File|connect"
)
_ISOLATING = threading.RLock()  # runs in several threads would swap the same globals
Reseed = Callable[[int], None]


class Holdings:
    """All that the users' code among `parts` can reach. With no parts, it does nothing."""

    def __init__(self, *parts: Any) -> None:
        self.has_code = bool(parts)
        self.digest, self._survey = surveyed(parts) if parts else ("", Survey())
        self._generators = list(self._survey.generators.values())
        self._salts = [int(held(generator_state(own))[:8], 16) for own in self._generators]

    @property
    def texts(self) -> set[str]:
        """Every string, of which some may name files."""
        return self._survey.texts

    def mentions(self, *names: str) -> bool:
        """Whether the code names any of these, as a global, an attribute or a keyword."""
        return not self._survey.names.isdisjoint(names)

    @property
    def may_read_files(self) -> bool:
        """By the names of the functions that it calls."""
        return any(map(_READERS.fullmatch, self._survey.names))

    def seeded(
        self, seed: int, purpose: str, *index: int, device: torch.device | None = None
    ) -> AbstractContextManager[Reseed]:
        """As `globally_seeded`, with the generators that the code holds too."""
        if not self.has_code:
            return nullcontext(lambda item: None)
        return self._seeded(seed, purpose, index, device)

    @contextmanager
    def _seeded(
        self, seed: int, purpose: str, index: tuple[int, ...], device: torch.device | None
    ) -> Iterator[Reseed]:
        def reseed_held() -> None:
            for generator, salt in zip(self._generators, self._salts, strict=True):
                _seed(generator, random.getrandbits(32) ^ salt)  # so that the user's seed counts

        def reseed(item: int) -> None:
            reseed_globals(item)
            reseed_held()

        with (
            globally_seeded(seed, purpose, *index, device=device) as reseed_globals,
            self.generators_kept(),
        ):
            reseed_held()
            yield reseed

    @contextmanager
    def generators_kept(self) -> Iterator[None]:
        """Afterwards, the generators that it holds are as they were."""
        with GLOBAL_STATE:
            states = [*map(generator_state, self._generators)]
            try:
                yield
            finally:
                for generator, state in zip(self._generators, states, strict=True):
                    _restore(generator, state)

    @contextmanager
    def own_globals(self, *, of_any_module: bool = False) -> Iterator[Callable[[], bool]]:
        """Gives the code copies of the globals of plug-in files, for a while.

        The caller's own modules are the caller's to change, unless it is `of_any_module`. What it
        gives tells whether a copy has been changed.
        """
        bindings = {
            (id(binding.owner), binding.name): binding
            for binding in self._survey.bindings
            if of_any_module or _is_of_a_plug_in(binding.module)
        }.values()
        data = [binding for binding in bindings if not reach.is_code(binding.value)]
        caches = [own.value for own in bindings if hasattr(own.value, "cache_clear")]
        with _ISOLATING if data or caches else nullcontext():
            originals = [binding.value for binding in data]
            copied: dict[int, Any] = dict(self._survey.generators)  # which are seeded instead
            for binding in data:
                with suppress(Exception):  # what cannot be copied, such as a file, is shared
                    binding.put(deepcopy(binding.value, copied))
            try:
                yield lambda: held([binding.value for binding in data]) != held(originals)
            finally:
                for binding, original in zip(data, originals, strict=True):
                    binding.put(original)
                for cache in caches:
                    cache.cache_clear()


def _is_of_a_plug_in(module: str) -> bool:
    return module.startswith(plugins.PREFIX) or helpers.is_helper(module)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    else:
        generator.seed(seed)


def _restore(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state)
