"""Image data sets, through torchvision."""

import hashlib
import os
import shutil
from functools import cached_property, lru_cache
from http.client import HTTPException
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import model_validator

from fedpoison.data.base import EXAMPLES, Data, Dataset, Samples, Task
from fedpoison.data.downloads import downloading
from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount
from fedpoison.support.files import located
from fedpoison.support.streams import torch_stream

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
    folder: ClassVar[str]  # where torchvision unpacks it
    archives: ClassVar[str]  # a pattern for what it downloads
    published: ClassVar[str] = ""  # the MD5 sum of its files in MNIST's format, end to end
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
        root = data_root()
        if self._is_whole(root):
            return
        try:
            with downloading(root / self.torchvision_name):
                if not self._is_whole(root):
                    _download(self.torchvision_name, self.folder, self.archives, root)
        except (RuntimeError, OSError, HTTPException) as error:
            cause = (str(error).strip() or repr(error)).splitlines()[-1]
            raise ConfigError(
                f"{self.torchvision_name} is not whole in {root}, and could not be downloaded to "
                f"it. Go online once, or set FEDPOISON_DATA to a folder that holds it. ({cause})"
            ) from error

    def load(self, seed: int) -> Dataset:
        self.prepare()
        root = data_root()
        train, test = _read(self.torchvision_name, root, _stamps(root / self.folder))
        return Dataset(train.part(0, self.count), test)

    @cached_property
    def _examples(self) -> Samples:
        """Noise stands in for images that are not there yet, so that no check downloads them."""
        if self._is_whole(data_root()):
            return self.load(0).train.take(torch.arange(EXAMPLES) % self.count)
        pixels = torch.rand(EXAMPLES, self.width, generator=torch_stream(0, "trial"))
        return Samples(pixels, torch.arange(EXAMPLES))

    def describe(self) -> dict[str, Any]:
        """With the hash of files that are not the published ones."""
        root = data_root()
        files = _unpacked(self.torchvision_name, root)
        content = _md5(files, _stamps(root / self.folder)) if files else self.published
        return super().describe() | ({} if content == self.published else {"content": content})

    def _is_whole(self, root: Path) -> bool:
        return bool(_unpacked(self.torchvision_name, root))


class MNIST(Images):
    """Handwritten digits (LeCun, Cortes and Burges)."""

    name = "mnist"
    torchvision_name = "MNIST"
    folder = "MNIST/raw"
    archives = "MNIST/raw/*.gz"
    published = "017998840fb0ba3336e2cca627621f8d"


class FashionMNIST(Images):
    """Pictures of clothes (Xiao, Rasul and Vollgraf)."""

    name = "fashion-mnist"
    torchvision_name = "FashionMNIST"
    folder = "FashionMNIST/raw"
    archives = "FashionMNIST/raw/*.gz"
    published = "7fb138cd6dc7fb99e48ca6a5a22923b2"


class CIFAR10(Images):
    """Small colour photographs (Krizhevsky)."""

    name = "cifar-10"
    torchvision_name = "CIFAR10"
    folder = "cifar-10-batches-py"
    archives = "cifar-10-python.tar.gz"
    available = 50_000

    @property
    def shape(self) -> tuple[int, ...]:
        return (3, 32, 32)

    def _is_whole(self, root: Path) -> bool:
        return _opens(self.torchvision_name, root, _stamps(root / self.folder))


class CIFAR100(CIFAR10):
    """The same kind of photographs, of 100 classes (Krizhevsky)."""

    name = "cifar-100"
    torchvision_name = "CIFAR100"
    folder = "cifar-100-python"
    archives = "cifar-100-python.tar.gz"

    @property
    def outputs(self) -> int:
        return 100


Stamps = tuple[tuple[str, int, int, int], ...]


def _stamps(folder: Path) -> Stamps:
    """What any edit to its files changes, even one that puts the time of modification back."""
    found = {file.name: file.stat() for file in sorted(folder.glob("[!.]*"))}
    return tuple((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in found.items())


def _open(name: str, root: Path, **options: bool) -> Any:
    from torchvision import datasets  # slow to import, and synthetic runs do without it

    return getattr(datasets, name)(root, **options)


@lru_cache(maxsize=1)
def _opens(name: str, root: Path, stamps: Stamps) -> bool:
    """Whether its files have the checksums that torchvision knows."""
    try:
        _open(name, root, train=False)
    except RuntimeError:
        return False
    return True


def _download(name: str, folder: str, archives: str, root: Path) -> None:
    """Unpacks it elsewhere first, so that no process ever reads a part of a file."""
    staging = root / name / ".partial"
    shutil.rmtree(staging, ignore_errors=True)  # of a process that was killed
    try:
        (staging / folder).mkdir(parents=True)
        # An archive that is there spares its download, if its checksum is right.
        for archive in root.glob(archives):
            shutil.copyfile(archive, staging / archive.relative_to(root))
        _open(name, staging, train=False, download=True)
        (root / folder).mkdir(exist_ok=True)
        for file in list((staging / folder).iterdir()):
            file.replace(root / folder / file.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _unpacked(name: str, root: Path) -> tuple[Path, ...]:
    """The whole files of a set in MNIST's format, or none. They spare us torchvision's import."""
    files = tuple(root / name / "raw" / file for file in _IDX_BYTES)
    whole = all(file.is_file() and file.stat().st_size == _IDX_BYTES[file.name] for file in files)
    return files if whole else ()


@lru_cache(maxsize=4)
def _md5(files: tuple[Path, ...], stamps: Stamps) -> str:
    content = hashlib.md5(usedforsecurity=False)
    for file in files:
        content.update(file.read_bytes())
    return content.hexdigest()


@lru_cache(maxsize=1)
def _read(name: str, root: Path, stamps: Stamps) -> list[Samples]:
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
