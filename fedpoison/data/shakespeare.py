"""Tiny Shakespeare (Karpathy, MIT licence), with a group for each speaker."""

import hashlib
import io
import re
from collections import defaultdict
from functools import cached_property, lru_cache
from http.client import HTTPException
from pathlib import Path
from typing import Any, Self
from urllib.request import urlopen

import numpy as np

from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data, Dataset, Groups, Task
from fedpoison.data.downloads import downloading
from fedpoison.data.images import data_root
from fedpoison.data.text import next_tokens
from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount
from fedpoison.support.files import atomic

_URL = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
_MD5 = "6fb458f1232090904fb40fe944165e91"
_BYTES = 1_115_394
_OPENING = b"First Citizen:\nBefore we proceed any further, hear me speak."
_ENDING = b"Whiles thou art waking.\n"


class Shakespeare(Data):
    """Predict each next character of Shakespeare's speakers.

    Those who say at least `min_characters` are kept. A speaker's text is cut into pieces of
    `length` characters, and its last fifth is the test set.
    """

    name = "shakespeare"
    length: PositiveCount = 80
    min_characters: PositiveCount = 2000

    def speeches(self) -> dict[str, str]:
        """All that each speaker says, for a tokenizer of your own."""
        said = _speeches(self._text)
        return {name: text for name, text in said.items() if len(text) >= self.min_characters}

    @property
    def task(self) -> Task:
        return Task.CLASSES

    @property
    def count(self) -> int:
        return self._arrays.count

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,)

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (self.length,)

    @property
    def outputs(self) -> int:
        return len(self._alphabet)

    @property
    def token_count(self) -> int:
        return self.outputs

    def tokens_of(self, text: str) -> list[int]:
        if strange := sorted({c for c in text if ord(c) not in self._alphabet}):
            raise ConfigError(f"shakespeare has no character {strange[0]!r}")
        return [self._alphabet.index(ord(character)) for character in text]

    def grouping(self) -> Groups | None:
        return self._arrays.grouping()

    def load(self, seed: int) -> Dataset:
        return self._arrays.load(seed)

    def refreshed(self) -> Self:
        """The data as their file is now: themselves, if that is unchanged."""
        is_stale = "_text" in vars(self) and self._text != _read()
        return self.replace() if is_stale else self

    def describe(self) -> dict[str, Any]:
        """With the hash of a text that is not the published one."""
        content = _md5(self._text)
        return super().describe() | ({} if content == _MD5 else {"content": content})

    @cached_property
    def _text(self) -> bytes:
        return _read()

    @cached_property
    def _alphabet(self) -> list[int]:
        return sorted(map(ord, set("".join(_speeches(self._text).values()))))

    @cached_property
    def _arrays(self) -> Arrays:
        tokens = {
            speaker: np.searchsorted(self._alphabet, np.frombuffer(text.encode("utf-32-le"), "<u4"))
            for speaker, text in self.speeches().items()
        }
        return next_tokens({s: ids.astype(np.int16) for s, ids in tokens.items()}, self.length)


def _read() -> bytes:
    """The file, which is downloaded if it is not there or was cut short."""
    path = data_root() / "shakespeare" / "input.txt"
    try:
        if (content := _whole(path)) is not None:
            return content
        with downloading(path.parent):
            return _whole(path) or _download(path)
    except OSError as error:
        raise ConfigError(
            f"{path} is not there or is cut short, and could not be downloaded. Go online once, "
            f"or set FEDPOISON_DATA to a folder that holds shakespeare/input.txt. ({error})"
        ) from error


def _whole(path: Path) -> bytes | None:
    """None if it begins as the published text does, and stops early. Another text is a user's."""
    content = path.read_bytes() if path.exists() else b""
    stops_early = len(content) < _BYTES and not content.endswith(_ENDING)
    return None if stops_early and _OPENING.startswith(content[: len(_OPENING)]) else content


def _download(path: Path) -> bytes:
    try:
        with urlopen(_URL, timeout=30) as response:
            content = response.read()
    except HTTPException as error:  # a connection that breaks off
        raise OSError(repr(error)) from error
    if _md5(content) != _MD5:
        raise OSError("the download has a wrong checksum")
    if path.exists() and not content.startswith(stored := path.read_bytes()):
        return stored  # it was edited, not only cut
    with atomic(path) as file:
        file.write(content)
    return content


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


@lru_cache(maxsize=1)
def _speeches(content: bytes) -> dict[str, str]:
    """A speech is a paragraph whose first line is a name and a colon."""
    said = defaultdict(list)
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    for paragraph in re.split(r"\n\n+", text):
        name, _, lines = paragraph.partition("\n")
        if name.endswith(":"):
            said[name[:-1]].append(lines.rstrip("\n") + "\n" if lines else "")
    return {name: "".join(speeches) for name, speeches in said.items()}
