"""Arrays that are read from files, and read again after an edit to those."""

from abc import abstractmethod
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr

from fedpoison.data.arrays import Arrays
from fedpoison.settings import Settings

Stamps = tuple[tuple[Path, int, int, int], ...]


class FromFiles(Arrays):
    """A user gives its `Keys`, and not its arrays."""

    Keys: ClassVar[type[Settings]]
    _reading: tuple[Any, Stamps] | None = PrivateAttr(None)

    def __init__(self, /, **values: Any) -> None:
        reading = None
        if "inputs" not in values:  # as a copy has
            reading = (keys := self.Keys(**values)), _stamps(self.files(keys))
            values = {**_read(type(self), *reading), "origin": self.name}
        super().__init__(**values)
        self._reading = reading

    @classmethod
    @abstractmethod
    def files(cls, keys: Any) -> list[Path]:
        """All that it reads. It raises a ConfigError if there are none."""

    @classmethod
    @abstractmethod
    def read(cls, keys: Any, files: list[Path]) -> dict[str, Any]:
        """The arguments of `Arrays`."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed. Given other rows, it no longer follows the files."""
        copy = super().replace(**changes)
        if not changes.keys() & {"inputs", "labels", "groups"}:
            copy._reading = self._reading
        return copy

    def refreshed(self) -> Self:
        if self._reading is None or _stamps(self.files(self._reading[0])) == self._reading[1]:
            return self
        return type(self)(**dict(self._reading[0]))


def _stamps(files: list[Path]) -> Stamps:
    states = [file.stat() for file in files]
    return tuple(
        (f, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in zip(files, states, strict=True)
    )


@lru_cache(maxsize=1)
def _read(kind: type[FromFiles], keys: Settings, stamps: Stamps) -> dict[str, Any]:
    """Kept for the other cells of a sweep."""
    return kind.read(keys, [file for file, *_ in stamps])
