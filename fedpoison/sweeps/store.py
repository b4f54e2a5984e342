"""Finished runs, one file each, named by everything that decides their result."""

import io
import platform
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch

from fedpoison.data import Samples
from fedpoison.engines import resolve_engine
from fedpoison.engines.preflight import Cluster, require_ray, resolve_device
from fedpoison.engines.tensorboard import require_tensorboard
from fedpoison.errors import ConfigError, brief
from fedpoison.experiment import Experiment
from fedpoison.models.weights import Weights
from fedpoison.result import Result
from fedpoison.settings import spelling
from fedpoison.settings.digests import digest
from fedpoison.support import trees
from fedpoison.support.files import as_typed, atomic, located
from fedpoison.sweeps import corrections, run_file
from fedpoison.sweeps.folder import check_free
from fedpoison.sweeps.sweep import Broken, Cell

Part = TypeVar("Part")

FORMAT = 1
MAX_THREADS = 1024
_LONGEST_NAME = 110  # letters, which may be two bytes each
_FIRST_RELEASE = "0.1.0"  # part of every key


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """How runs are carried out. The first three can change a result's last digits."""

    engine: str = "local"
    device: str = "cpu"
    threads: int = 1
    cluster: Cluster | None = None
    tensorboard: bool = False

    @classmethod
    def of(
        cls,
        engine: str,
        device: str | torch.device | None,
        threads: int,
        ray: str | None = None,
        gpus: float = 0.0,
        tensorboard: bool = False,
    ) -> "Runtime":
        resolve_engine(engine)
        if ray:
            require_ray("--ray")
        if tensorboard:
            require_tensorboard()
        if tensorboard and ray and spelling(engine) == "local":
            raise ConfigError("a cluster's workers cannot write live curves to this machine")
        if not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
            raise ConfigError(f"threads must be from 1 to {MAX_THREADS:,}, not {brief(threads)}")
        if gpus and not ray:
            raise ConfigError("a share of a GPU is for a Ray cluster: here, --jobs shares it")
        place = ("cuda" if gpus else "cpu") if ray else str(resolve_device(device))
        if ray and spelling(device or place) != place:
            raise ConfigError("on a Ray cluster, runs use CUDA if and only if --gpus is above 0")
        cluster = Cluster(ray, gpus) if ray else None
        return cls(
            engine=spelling(engine),
            device=place,
            threads=threads,
            cluster=cluster,
            tensorboard=tensorboard,
        )

    def describe(self) -> dict[str, Any]:
        return {"engine": self.engine, "device": self.device, "threads": self.threads}


def run_key(cell: Cell | Broken, runtime: Runtime) -> str:
    """A hash of all that decides a run's result."""
    if isinstance(cell, Broken):
        return digest(cell.coordinates)
    corrected = corrections.by_settings(cell.experiment)
    return digest([cell.experiment, cell.measure, runtime.describe(), _FIRST_RELEASE, *corrected])


def check_format(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Refuse a file from a later version."""
    if stored["format"] > FORMAT:
        raise ConfigError(f"{path} has format {stored['format']}, which needs a newer fedpoison")
    return stored


class Store:
    """The `runs` folder of a result directory. docs/results.md gives its format."""

    def __init__(self, folder: Path) -> None:
        self.folder = located(folder)
        self._whole: set[Path] = set()
        self._damaged: set[Path] = set()

    def create(self) -> None:
        check_free(self.folder)
        try:
            (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"cannot make the folder {as_typed(self.folder)}: {error.strerror}"
            ) from None

    def holds(self, key: str) -> bool:
        return self._is_whole(self._path(key), {"about", "parameters", "history"})

    def key_of(self, cell: Cell | Broken, runtime: Runtime) -> str:
        """Its `run_key`, or the next after that if what is stored there has proved wrong."""
        key = run_key(cell, runtime)
        while isinstance(cell, Cell) and self.holds(key):
            if not corrections.spoil(cell.experiment, self.about(key), partial(self.history, key)):
                break
            key = digest([key, "corrected"])
        return key

    def set_aside_damaged(self, key: str) -> None:
        """Makes room for a run that the store lacks, and loses nothing."""
        self._is_whole(self._checkpoint(key), {"structure"})
        for path in self._damaged & {self._path(key), self._checkpoint(key)}:
            names = (path.with_name(f"{path.name}.damaged{n or ''}") for n in count())
            path.replace(aside := next(name for name in names if not name.exists()))
            self._damaged.remove(path)
            message = f"{path.name} is set aside as {aside.name}, and its run is done again"
            warnings.warn(message, stacklevel=2)

    def save(self, key: str, cell: Cell, runtime: Runtime, result: Result) -> None:
        about = {
            "format": FORMAT,
            "corrections": len(corrections.BY_RESULT),
            "measure": cell.measure,
            "runtime": {**runtime.describe(), "hardware": _hardware(runtime.device)},
            "versions": _versions(),
        }
        arrays = run_file.written(result, cell.experiment, about)
        with atomic(self._path(key)) as file:
            np.savez(file, **arrays)
        self.drop_checkpoint(key)

    def packed(self, keys: Iterable[str]) -> bytes:
        """The results and checkpoints that it has of these runs, for another store."""
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for path in filter(Path.exists, self._files(keys)):
                archive.write(path, path.name)
        return buffer.getvalue()

    def unpack(self, packed: bytes, keys: Collection[str]) -> None:
        """Takes the files of these runs, and no other."""
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            for path in self._files(keys):
                if path.name in archive.namelist():
                    with atomic(path) as file:
                        file.write(archive.read(path.name))
        for key in keys:
            if self._path(key).exists():
                self.drop_checkpoint(key)

    def curves(self, key: str, cell: Cell) -> Path:
        """A run's folder for TensorBoard, which shows it by this name."""
        name = ",".join(f"{name}={value}" for name, value in cell.coordinates.items())
        plain = re.sub(r"[^\w=,.+()%-]", "_", name)[:_LONGEST_NAME]
        return self.folder / "tensorboard" / f"{plain},{key[:6]}"

    def keep_start(self, experiment: Experiment) -> None:
        """Once, by its hash, however many runs start from it."""
        if (start := run_file.start_of(experiment)) and not self._start(start.hash).exists():
            self._start(start.hash).parent.mkdir(exist_ok=True)
            with atomic(self._start(start.hash)) as file:
                file.write(start.as_bytes())

    def about(self, key: str) -> dict[str, Any]:
        return self._read(key, lambda arrays, about: about)

    def history(self, key: str) -> pd.DataFrame:
        return self._read(key, run_file.history_of)

    def sources(self, key: str) -> pd.DataFrame | None:
        return self._read(key, run_file.sources_of)

    def rejections(self, key: str) -> pd.DataFrame | None:
        return self._read(key, run_file.rejections_of)

    def trace(self, key: str) -> pd.DataFrame | None:
        return self._read(key, run_file.trace_of)

    def poisons(self, key: str) -> Samples | None:
        return self._read(key, run_file.poisons_of)

    def triggered(self, key: str) -> Samples | None:
        return self._read(key, run_file.triggered_of)

    def load(self, key: str) -> Result:
        return self._read(key, partial(run_file.result_of, start=self._load_start))

    def _read(self, key: str, part: Callable[[run_file.Arrays, dict[str, Any]], Part]) -> Part:
        with np.load(self._path(key), allow_pickle=False) as arrays:
            return part(arrays, check_format(run_file.about_of(arrays), self._path(key)))

    def _load_start(self, name: str) -> Weights:
        if (start := Weights.read(path := self._start(name))).hash != name:
            raise ConfigError(f"{as_typed(path)} is damaged: delete it, and run its command again")
        return start

    def save_checkpoint(self, key: str, state: Any) -> None:
        arrays: dict[str, Any] = trees.flatten({"format": FORMAT, "state": state})
        with atomic(self._checkpoint(key)) as file:
            np.savez(file, **arrays)

    def has_checkpoint(self, key: str) -> bool:
        return self._checkpoint(key).exists()

    def drop_checkpoint(self, key: str) -> None:
        self._checkpoint(key).unlink(missing_ok=True)

    def load_checkpoint(self, key: str, device: torch.device) -> Any:
        if not self._is_whole(path := self._checkpoint(key), {"structure"}):
            return None
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return check_format(trees.unflatten(arrays, device), path)["state"]
        except FileNotFoundError:  # another command has just finished the run
            return None

    def _is_whole(self, path: Path, arrays: Set[str]) -> bool:
        """Whether it is there, and every byte is as it was written. Damage is told once."""
        if path in self._whole or path in self._damaged:
            return path in self._whole
        try:
            file = path.open("rb")
        except (FileNotFoundError, NotADirectoryError):
            return False
        with file, suppress(Exception), zipfile.ZipFile(file) as archive:  # it raises many kinds
            names = {name.removesuffix(".npy") for name in archive.namelist()}
            if arrays <= names and archive.testzip() is None:
                self._whole.add(path)
                return True
        self._damaged.add(path)
        warnings.warn(f"{as_typed(path)} is damaged, and cannot be read", stacklevel=2)
        return False

    def _files(self, keys: Iterable[str]) -> list[Path]:
        return [path for key in keys for path in (self._path(key), self._checkpoint(key))]

    def _path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.npz"

    def _start(self, name: str) -> Path:
        return self.folder / "starts" / f"{name}.safetensors"

    def _checkpoint(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.checkpoint"


def _hardware(device: str) -> str:
    return torch.cuda.get_device_name(device) if device.startswith("cuda") else platform.machine()


@cache
def _versions() -> dict[str, str]:
    packages = ("fedpoison", "flwr", "numba", "numpy", "torch")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
