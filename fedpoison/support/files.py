"""Files that are either whole or absent, at paths that mean what the user meant."""

import os
import platform
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

import psutil

from fedpoison.support.once import looking_once

_MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
_start: ContextVar[Path | None] = ContextVar("start", default=None)


@contextmanager
def same_folder() -> Iterator[None]:
    """Goes back to the working folder, if a plug-in has left it."""
    here = Path.cwd()
    try:
        yield
    finally:
        if Path.cwd() != here:
            os.chdir(here)


@contextmanager
def anchored() -> Iterator[None]:
    """Within this, `located` goes by today's working folder, though a plug-in may change it.

    It spans one command, which looks `once` at each thing that its runs share.
    """
    token = _start.set(Path.cwd())
    try:
        with same_folder(), looking_once():
            yield
    finally:
        _start.reset(token)


def located(path: str | Path) -> Path:
    """A path that a user typed, as an absolute one."""
    return (_start.get() or Path.cwd()) / Path(path).expanduser()


def as_typed(path: Path) -> Path:
    """The other way, for messages."""
    here = located(".")
    return path.relative_to(here) if path.is_relative_to(here) else path


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only once everything is on disk."""
    partial = path.with_name(f".{uuid.uuid4().hex[:8]}.{_MACHINE}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_abandoned(folder: Path) -> None:
    """What a process of this machine was writing when it was killed."""
    for partial in folder.glob(f".*.{_MACHINE}.*.partial"):
        if not psutil.pid_exists(int(partial.name.split(".")[-2])):
            partial.unlink(missing_ok=True)
