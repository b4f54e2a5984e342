"""Checks of the machine, made before any training."""

import os
from dataclasses import dataclass
from importlib.util import find_spec

import torch

from fedpoison.errors import ConfigError, unknown


@dataclass(frozen=True)
class Cluster:
    """A Ray cluster that is running already, and the share of a GPU that each run takes on it."""

    address: str
    gpus: float = 0.0


def require_ray(feature: str) -> None:
    """Raise a ConfigError if Ray is not installed."""
    if find_spec("ray") is None:
        raise ConfigError(
            f"{feature} needs Ray, which is not installed: it has no build for some systems. "
            "The local engine gives the same results without it"
        )


def resolve_device(name: str | torch.device | None) -> torch.device:
    """By default that of FEDPOISON_DEVICE, or else CUDA where there is one. A GPU has its index."""
    name = name or os.environ.get("FEDPOISON_DEVICE")
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise unknown("device", str(name), ("cpu", "cuda", "cuda:0"))
    if kind == "cuda" and int(index or 0) >= (found := torch.cuda.device_count()):
        raise ConfigError(f"device {str(name)!r} is not there: PyTorch finds {found or 'no'} GPU")
    if kind == "cpu":
        return torch.device(kind)
    return torch.device(kind, int(index or torch.cuda.current_device()))
