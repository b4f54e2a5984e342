"""Finished runs, one file each, named by everything that decides their result."""

import json
import platform
import zipfile
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fedpoison import trees
from fedpoison.data import Samples
from fedpoison.digests import as_json, digest
from fedpoison.engines import resolve_engine
from fedpoison.engines.preflight import Cluster, resolve_device
from fedpoison.errors import ConfigError
from fedpoison.files import atomic
from fedpoison.result import Result
from fedpoison.settings import spelling
from fedpoison.sweeps.folder import check_free
from fedpoison.sweeps.sweep import Broken, Cell

FORMAT = 1
_CORRECTED = "0.1.0"  # the last version that corrected a result: runs from before it are done again


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """How runs are carried out. All but the cluster can change a result's last digits."""

    engine: str = "local"
    device: str = "cpu"
    threads: int = 1
    cluster: Cluster | None = None

    @classmethod
    def of(
        cls,
        engine: str,
        device: str | torch.device | None,
        threads: int,
        ray: str | None = None,
        gpus: float = 0.0,
    ) -> "Runtime":
        resolve_engine(engine)
        if gpus and not ray:
            raise ConfigError("a share of a GPU is for a Ray cluster: here, --jobs shares it")
        place = ("cuda" if gpus else "cpu") if ray else str(resolve_device(device))
        if ray and spelling(device or place) != place:
            raise ConfigError("on a Ray cluster, runs use CUDA if and only if --gpus is above 0")
        cluster = Cluster(ray, gpus) if ray else None
        return cls(engine=spelling(engine), device=place, threads=threads, cluster=cluster)

    def describe(self) -> dict[str, Any]:
        return {"engine": self.engine, "device": self.device, "threads": self.threads}


def run_key(cell: Cell | Broken, runtime: Runtime) -> str:
    if isinstance(cell, Broken):
        return digest(cell.coordinates)
    return digest([cell.experiment, cell.measure, runtime.describe(), _CORRECTED])


def check_format(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    if stored["format"] > FORMAT:
        raise ConfigError(f"{path} has format {stored['format']}, which needs a newer fedpoison")
    return stored


@dataclass(frozen=True)
class Store:
    """The `runs` folder of a result directory. docs/results.md gives its format."""

    folder: Path

    def create(self) -> None:
        check_free(self.folder)
        try:
            (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make the folder {self.folder}: {error.strerror}") from None

    def holds(self, key: str) -> bool:
        return zipfile.is_zipfile(self._path(key))

    def save(self, key: str, cell: Cell, runtime: Runtime, result: Result) -> None:
        about = {
            "format": FORMAT,
            "experiment": cell.experiment,
            "measure": cell.measure,
            "runtime": {**runtime.describe(), "hardware": _hardware(runtime.device)},
            "versions": _versions(),
            "status": result.status,
            "metrics": list(result.metrics.items()),
            "untrained": list(result.untrained.items()),
            "history_columns": list(result.history.columns),
        }
        arrays: dict[str, Any] = {
            "about": np.array(as_json(about)),
            "parameters": result.parameters.numpy(),
            "history": result.history.to_numpy(),
        }
        if result.poisons is not None:
            arrays["poison_inputs"] = result.poisons.inputs.numpy()
            arrays["poison_labels"] = result.poisons.labels.numpy()
        with atomic(self._path(key)) as file:
            np.savez(file, **arrays)
        self._checkpoint(key).unlink(missing_ok=True)

    def read_bytes(self, key: str) -> bytes:
        return self._path(key).read_bytes()

    def save_bytes(self, key: str, content: bytes) -> None:
        with atomic(self._path(key)) as file:
            file.write(content)

    def about(self, key: str) -> dict[str, Any]:
        with np.load(self._path(key), allow_pickle=False) as arrays:
            return check_format(json.loads(arrays["about"].item()), self._path(key))

    def history(self, key: str) -> pd.DataFrame:
        with np.load(self._path(key), allow_pickle=False) as arrays:
            history = pd.DataFrame(arrays["history"], columns=self.about(key)["history_columns"])
        return history.rename_axis("round")

    def load(self, key: str) -> Result:
        about = self.about(key)
        with np.load(self._path(key), allow_pickle=False) as arrays:
            names = [name for name in ("poison_inputs", "poison_labels") if name in arrays]
            return Result(
                status=about["status"],
                metrics=dict(about["metrics"]),
                untrained=dict(about["untrained"]),
                parameters=torch.from_numpy(arrays["parameters"]),
                history=self.history(key),
                poisons=Samples(*(torch.from_numpy(arrays[n]) for n in names)) if names else None,
            )

    def save_checkpoint(self, key: str, state: Any) -> None:
        arrays: dict[str, Any] = trees.flatten({"format": FORMAT, "state": state})
        with atomic(self._checkpoint(key)) as file:
            np.savez(file, **arrays)

    def load_checkpoint(self, key: str, device: torch.device) -> Any:
        try:
            with np.load(self._checkpoint(key), allow_pickle=False) as arrays:
                return check_format(trees.unflatten(arrays, device), self._checkpoint(key))["state"]
        except (FileNotFoundError, zipfile.BadZipFile, EOFError):
            return None

    def _path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.npz"

    def _checkpoint(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.checkpoint"


def _hardware(device: str) -> str:
    return torch.cuda.get_device_name(device) if device.startswith("cuda") else platform.machine()


@cache
def _versions() -> dict[str, str]:
    packages = ("fedpoison", "flwr", "numba", "numpy", "torch")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
