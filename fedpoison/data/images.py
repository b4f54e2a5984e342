"""Image data sets, through torchvision."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import model_validator

from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount
from fedpoison.support.files import located

_IDX_BYTES = {
    "train-images-idx3-ubyte": 47_040_016,
    "train-labels-idx1-ubyte": 60_008,
    "t10k-images-idx3-ubyte": 7_840_016,
    "t10k-labels-idx1-ubyte": 10_008,
}


def data_root() -> Path:
    """The folder of downloaded data."""
    return located(os.environ.get("FEDPOISON_DATA") or "~/.cache/fedpoison")


class Images(Data):
    """Pixels in [0, 1]. `size` keeps only the first training images."""

    torchvision_name: ClassVar[str]
    available: ClassVar[int] = 60_000
    size: PositiveCount | None = None

    @model_validator(mode="after")
    def _enough_images(self) -> Self:
        if self.count > self.available:
            raise ConfigError(f"{self.name} has {self.available} training images, not {self.size}")
        return self

    @property
    def task(self) -> Task:
        return Task.CLASSES

    @property
    def count(self) -> int:
        return self.size or self.available

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, 28, 28)

    @property
    def outputs(self) -> int:
        return 10

    @property
    def memory(self) -> int:
        return 5 * (self.available + 10_000) * self.width

    def prepare(self) -> None:
        if not _unpacked(self.torchvision_name, data_root()):
            _open(self.torchvision_name, data_root(), train=False)

    def load(self, seed: int) -> Dataset:
        train, test = _read(self.torchvision_name, data_root())
        return Dataset(train.part(0, self.count), test)


class MNIST(Images):
    """Handwritten digits (LeCun, Cortes and Burges)."""

    name = "mnist"
    torchvision_name = "MNIST"


class FashionMNIST(Images):
    """Pictures of clothes (Xiao, Rasul and Vollgraf)."""

    name = "fashion-mnist"
    torchvision_name = "FashionMNIST"


class CIFAR10(Images):
    """Small colour photographs (Krizhevsky)."""

    name = "cifar-10"
    torchvision_name = "CIFAR10"
    available = 50_000

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, 32, 32)


def _open(name: str, root: Path, *, train: bool) -> Any:
    from torchvision import datasets  # slow to import, and synthetic runs do without it

    try:
        return getattr(datasets, name)(root, train=train, download=True)
    except (RuntimeError, OSError) as error:
        raise ConfigError(
            f"{name} could not be read from {root} or downloaded to it. Go online once, or set "
            f"FEDPOISON_DATA to a folder that holds it. ({str(error).strip().splitlines()[-1]})"
        ) from error


def _unpacked(name: str, root: Path) -> list[Path]:
    """The whole files of a set in MNIST's format, or none. They spare us torchvision's import."""
    files = [root / name / "raw" / file for file in _IDX_BYTES]
    whole = all(file.is_file() and file.stat().st_size == _IDX_BYTES[file.name] for file in files)
    return files if whole else []


@lru_cache(maxsize=1)
def _read(name: str, root: Path) -> list[Samples]:
    if files := _unpacked(name, root):
        images = (np.fromfile(file, np.uint8, offset=16).reshape(-1, 28, 28) for file in files[::2])
        labels = (np.fromfile(file, np.uint8, offset=8).astype(np.int64) for file in files[1::2])
        pairs = [*zip(images, labels, strict=True)]
    else:
        splits = (_open(name, root, train=train) for train in (True, False))
        pairs = [(split.data, split.targets) for split in splits]
    return [Samples(_pixels(pixels), torch.as_tensor(targets)) for pixels, targets in pairs]


def _pixels(images: Any) -> torch.Tensor:
    pixels = torch.as_tensor(images)
    by_channel = pixels.movedim(3, 1) if pixels.ndim == 4 else pixels
    return by_channel.flatten(1).float().div_(255)
