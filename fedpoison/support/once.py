"""Slow looks at users' things, which one command takes once for all of its runs."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Found = TypeVar("Found")
_seen: ContextVar[dict[Hashable, tuple[Any, Any]] | None] = ContextVar("seen", default=None)


@contextmanager
def looking_once() -> Iterator[None]:
    """Within this, `once` remembers. Outside it, anything may have been edited since."""
    seen = _seen.get()
    token = _seen.set({} if seen is None else seen)
    try:
        yield
    finally:
        _seen.reset(token)


def once(thing: object, look: Callable[[], Found], how: Hashable = None) -> Found:
    """What `look` finds in this very object. `how` tells apart several looks at it."""
    if (seen := _seen.get()) is None:
        return look()
    if (id(thing), how) not in seen:
        seen[id(thing), how] = thing, look()  # which keeps the object, and so its id
    return seen[id(thing), how][1]
