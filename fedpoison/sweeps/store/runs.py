"""Finished runs, one file each, named by everything that decides their result."""

import io
import platform
import re
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from filelock import FileLock

from fedpoison.data import Samples
from fedpoison.engines import resolve_engine
from fedpoison.engines.preflight import Cluster, require_ray, resolve_device
from fedpoison.errors import ConfigError, brief
from fedpoison.experiment import Experiment
from fedpoison.models.weights import Weights
from fedpoison.result import Result
from fedpoison.rounds.recorders.tensorboard import require_tensorboard
from fedpoison.settings import spelling
from fedpoison.support import trees
from fedpoison.support.backends import backend
from fedpoison.support.files import as_typed, atomic, located
from fedpoison.support.reads import unchanged
from fedpoison.sweeps.plan.sweep import Cell
from fedpoison.sweeps.store import corrections, format_1, run_file
from fedpoison.sweeps.store.description import FORMAT
from fedpoison.sweeps.store.folder import check_free
from fedpoison.sweeps.store.stored_run import StoredRun

Part = TypeVar("Part")

MAX_THREADS = 1024
_LONGEST_NAME = 110  # letters, which may be two bytes each
_OF_A_RUN, _OF_A_CHECKPOINT = {"about", "parameters", "history"}, {"structure"}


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
        kind = self.device.partition(":")[0]  # which card it is changes no result
        return {"engine": self.engine, "device": kind, "threads": self.threads}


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
        self._abouts: dict[str, dict[str, Any]] = {}

    def create(self) -> None:
        check_free(self.folder)
        try:
            (self.folder / "runs").mkdir(parents=True, exist_ok=True)
            for folder in (self.folder, self.folder / "runs"):
                tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise ConfigError(
                f"cannot write to the folder {as_typed(self.folder)}: {error.strerror}"
            ) from None

    def holds(self, key: str) -> bool:
        return self._is_whole(self._path(key), _OF_A_RUN)

    def set_aside_damaged(self, key: str) -> None:
        """Makes room for a run that the store lacks, and loses nothing."""
        self._is_whole(self._checkpoint(key), _OF_A_CHECKPOINT)
        for path, arrays in (
            (self._path(key), _OF_A_RUN),
            (self._checkpoint(key), _OF_A_CHECKPOINT),
        ):
            if path not in self._damaged:
                continue
            self._damaged.remove(path)
            with FileLock(self.folder / ".lock"):  # another command may have mended it since
                if path.exists() and not _is_intact(path, arrays):
                    names = (path.with_name(f"{path.name}.damaged{n or ''}") for n in count())
                    path.replace(aside := next(name for name in names if not name.exists()))
                    message = f"{path.name} is set aside as {aside.name}, and its run is done again"
                    warnings.warn(message, stacklevel=2)

    def save(self, key: str, cell: Cell, result: Result, reads: Mapping[str, str]) -> None:
        """The cell must have its `description`. `reads` are the files that users' code read."""
        runtime = cell.description["runtime"]
        about = {
            **cell.description,
            "format": FORMAT,
            "corrections": corrections.LATEST,
            "reads": reads,
            "runtime": {**runtime, "hardware": backend(torch.device(runtime["device"])).hardware},
            "versions": _versions(),
        }
        arrays = run_file.written(result, cell.experiment, about)
        with atomic(self._path(key)) as file:
            np.savez(file, **arrays)
        self._abouts.pop(key, None)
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
        return self._abouts.get(key) or self._read(key, lambda arrays, about: about)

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

    @contextmanager
    def opened(self, key: str) -> Iterator[StoredRun]:
        """Its file, as today's format has it."""
        with np.load(self._path(key), allow_pickle=False) as arrays:
            if key not in self._abouts:
                about = check_format(run_file.about_of(arrays), self._path(key))
                if "normalize" not in about["experiment"]:  # as in early files of format 2 too
                    format_1.fill_in(about["experiment"])
                self._abouts[key] = (
                    format_1.upgraded(about, arrays) if about["format"] == 1 else about
                )
            yield StoredRun(self._abouts[key], arrays)

    def abouts(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Of every run that can be read, whichever command made it."""
        for path in sorted(self.folder.glob("runs/*.npz")):
            with suppress(Exception):  # a damaged file raises many kinds
                yield path.stem, self.about(path.stem)

    def _read(self, key: str, part: Callable[[run_file.Arrays, Any], Part]) -> Part:
        with self.opened(key) as run:
            return part(run.arrays, run.about)

    def _load_start(self, name: str) -> Weights:
        if (start := Weights.read(path := self._start(name))).hash != name:
            raise ConfigError(f"{as_typed(path)} is damaged: delete it, and run its command again")
        return start

    def save_checkpoint(self, key: str, state: Any, reads: Mapping[str, str]) -> None:
        whole = {"format": FORMAT, "state": state, "reads": dict(reads)}
        arrays: dict[str, Any] = trees.flatten(whole)
        with atomic(self._checkpoint(key)) as file:
            np.savez(file, **arrays)

    def has_checkpoint(self, key: str) -> bool:
        return self._checkpoint(key).exists()

    def drop_checkpoint(self, key: str) -> None:
        self._checkpoint(key).unlink(missing_ok=True)

    def load_checkpoint(self, key: str, device: torch.device) -> tuple[Any, dict[str, str]] | None:
        """Its state, and the files that it was made from. None if any of those has changed."""
        if not self._is_whole(path := self._checkpoint(key), _OF_A_CHECKPOINT):
            return None
        try:
            with np.load(path, allow_pickle=False) as arrays:
                whole = check_format(trees.unflatten(arrays, device), path)
        except FileNotFoundError:  # another command has just finished the run
            return None
        return (whole["state"], reads) if unchanged(reads := whole.get("reads", {})) else None

    def _is_whole(self, path: Path, arrays: Set[str]) -> bool:
        """Whether it is there, and every byte is as it was written. Damage is told once."""
        if path in self._whole or path in self._damaged:
            return path in self._whole
        if _is_intact(path, arrays):
            self._whole.add(path)
        elif path.exists():
            self._damaged.add(path)
            warnings.warn(f"{as_typed(path)} is damaged, and cannot be read", stacklevel=2)
        return path in self._whole

    def _files(self, keys: Iterable[str]) -> list[Path]:
        return [path for key in keys for path in (self._path(key), self._checkpoint(key))]

    def _path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.npz"

    def _start(self, name: str) -> Path:
        return self.folder / "starts" / f"{name}.safetensors"

    def _checkpoint(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.checkpoint"


def _is_intact(path: Path, arrays: Set[str]) -> bool:
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # it raises many kinds
        names = {name.removesuffix(".npy") for name in archive.namelist()}
        return arrays <= names and archive.testzip() is None
    return False


@cache
def _versions() -> dict[str, str]:
    packages = ("fedpoison", "flwr", "numba", "numpy", "torch")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
