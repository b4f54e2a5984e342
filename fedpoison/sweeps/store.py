"""Finished runs, one file each, named by everything that decides their result."""

import hashlib
import json
import platform
import zipfile
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import torch

from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.files import atomic
from fedpoison.result import Result

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """How runs are carried out. Each of these can change the last digits of a result."""

    engine: str = "local"
    device: str = "cpu"
    threads: int = 1


def run_key(experiment: Experiment, runtime: Runtime) -> str:
    text = _json([experiment.describe(), vars(runtime), _versions()["fedpoison"]])
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Store:
    """The `runs` folder of a result directory. docs/results.md gives its format."""

    folder: Path

    def create(self) -> None:
        try:
            (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot make the folder {self.folder}: {error.strerror}") from None

    def holds(self, key: str) -> bool:
        return zipfile.is_zipfile(self._path(key))

    def save(self, key: str, experiment: Experiment, runtime: Runtime, result: Result) -> None:
        about = {
            "format": FORMAT,
            "experiment": experiment.describe(),
            "runtime": vars(runtime),
            "versions": _versions(),
            "status": result.status,
            "metrics": list(result.metrics.items()),
            "history_columns": list(result.history.columns),
        }
        with atomic(self._path(key)) as file:
            np.savez(
                file,
                about=np.array(_json(about)),
                parameters=result.parameters.numpy(),
                history=result.history.to_numpy(),
            )

    def load(self, key: str) -> Result:
        with np.load(self._path(key), allow_pickle=False) as arrays:
            about = json.loads(arrays["about"].item())
            if about["format"] > FORMAT:
                raise ConfigError(f"{self._path(key)} needs a newer fedpoison than this one")
            history = pd.DataFrame(arrays["history"], columns=about["history_columns"])
            return Result(
                status=about["status"],
                metrics=dict(about["metrics"]),
                parameters=torch.from_numpy(arrays["parameters"]),
                history=history.rename_axis("round"),
            )

    def _path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.npz"


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=_digest)


def _digest(value: Any) -> str:
    """Stands for a parameter that JSON cannot hold."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    return f"{type(value).__name__}:{hashlib.sha256(cloudpickle.dumps(value)).hexdigest()[:16]}"


@cache
def _versions() -> dict[str, str]:
    packages = ("fedpoison", "flwr", "numba", "numpy", "torch")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}
