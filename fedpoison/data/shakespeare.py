"""Tiny Shakespeare (Karpathy, MIT licence), with a group for each speaker."""

import hashlib
import re
from collections import defaultdict
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.request import urlopen

import numpy as np

from fedpoison.data.arrays import Arrays
from fedpoison.data.base import Data, Dataset, Groups, Task
from fedpoison.data.images import data_root
from fedpoison.data.text import next_tokens
from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount
from fedpoison.support.files import atomic

_URL = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
_MD5 = "6fb458f1232090904fb40fe944165e91"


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
        said = _speeches(_file())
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

    @cached_property
    def _alphabet(self) -> list[int]:
        return sorted(map(ord, set("".join(_speeches(_file()).values()))))

    @cached_property
    def _arrays(self) -> Arrays:
        tokens = {
            speaker: np.searchsorted(self._alphabet, np.frombuffer(text.encode("utf-32-le"), "<u4"))
            for speaker, text in self.speeches().items()
        }
        return next_tokens({s: ids.astype(np.int16) for s, ids in tokens.items()}, self.length)


def _file() -> Path:
    if not (path := data_root() / "shakespeare" / "input.txt").exists():
        try:
            with urlopen(_URL, timeout=30) as response:
                content = response.read()
            if hashlib.md5(content, usedforsecurity=False).hexdigest() != _MD5:
                raise OSError("the download has a wrong checksum")
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as file:
                file.write(content)
        except OSError as error:
            raise ConfigError(
                f"{path} is not there, and could not be downloaded. Go online once, or set "
                f"FEDPOISON_DATA to a folder that holds shakespeare/input.txt. ({error})"
            ) from error
    return path


@lru_cache(maxsize=1)
def _speeches(path: Path) -> dict[str, str]:
    """A speech is a paragraph whose first line is a name and a colon."""
    said = defaultdict(list)
    for paragraph in re.split(r"\n\n+", path.read_text(encoding="utf-8-sig")):
        name, _, lines = paragraph.partition("\n")
        if name.endswith(":"):
            said[name[:-1]].append(lines.rstrip("\n") + "\n" if lines else "")
    return {name: "".join(speeches) for name, speeches in said.items()}
