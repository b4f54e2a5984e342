"""The command at work, for its report to name."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_command: ContextVar[str | None] = ContextVar("command", default=None)


@contextmanager
def typed_as(words: Sequence[str]) -> Iterator[None]:
    """While the command with these words runs."""
    token = _command.set(shlex.join(words))
    try:
        yield
    finally:
        _command.reset(token)


def command() -> str:
    """As it would be typed again."""
    return _command.get() or "none: it was run from Python"
