"""What users' code holds, and what a run does so that this cannot carry over to the next."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import deepcopy
from typing import Any

import torch

from fedpoison.settings import plugins
from fedpoison.settings.component import has_users_code
from fedpoison.settings.plugins import helpers, reach
from fedpoison.settings.plugins.digests import Survey, held, surveyed
from fedpoison.support.placement import gathering
from fedpoison.support.streams import seeded, unseeded

_READERS = re.compile(
    r"open|read|read_\w+|load|load_file|safe_open|loadtxt|genfromtxt|fromfile|imread|File|connect"
)
_ISOLATING = threading.RLock()  # runs in several threads would swap the same globals
Seeded = Callable[..., AbstractContextManager[object]]


class Holdings:
    """All that the users' code among `parts` can reach. Only `hashed` gives it a `digest`."""

    def __init__(self, *parts: Any, hashed: bool = False) -> None:
        self.has_code = bool(parts)
        digest, self._survey = surveyed(parts, quick=not hashed) if parts else ("", Survey())
        self.digest = digest if hashed else None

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

    @property
    def generators(self) -> list[Any]:
        """Of random numbers."""
        return list(self._survey.generators.values())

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
        caches = [binding.value for binding in bindings if hasattr(binding.value, "cache_clear")]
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


def seeded_for(
    parts: Iterable[Any], seed: int, purpose: str, device: torch.device | None = None
) -> Seeded:
    """As `seeded` and `gathering`, with the index still to give. Free if no part is a user's."""
    if not has_users_code(*parts):
        return unseeded

    @contextmanager
    def surrounded(*index: int) -> Iterator[None]:
        with seeded(seed, f"users' code in {purpose}", *index, device=device), gathering(device):
            yield

    return surrounded
