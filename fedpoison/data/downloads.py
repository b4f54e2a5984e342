"""How several processes share one download."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def downloading(folder: Path) -> Iterator[None]:
    """Only one process at a time is within this. The next may find the files there."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        yield
