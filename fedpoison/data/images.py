"""Image data sets, through torchvision."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import model_validator

from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount
from fedpoison.support.files import located


def data_root() -> Path:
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


@lru_cache(maxsize=1)
def _read(name: str, root: Path) -> list[Samples]:
    splits = (_open(name, root, train=train) for train in (True, False))
    return [Samples(_pixels(split.data), torch.as_tensor(split.targets)) for split in splits]


def _pixels(images: Any) -> torch.Tensor:
    pixels = torch.as_tensor(images)
    by_channel = pixels.movedim(3, 1) if pixels.ndim == 4 else pixels
    return by_channel.flatten(1).float().div_(255)
