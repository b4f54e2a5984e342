"""Short names for settings, which change whenever a value does."""

import hashlib
import json
from collections.abc import Set
from pathlib import PurePath
from typing import Any

import cloudpickle
import numpy as np
from torch import Tensor, nn

from fedpoison import plugins
from fedpoison.settings import Settings


def as_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=_stand_in)


def digest(value: Any) -> str:
    return _hash(as_json(value).encode())


def _stand_in(value: Any) -> Any:
    """For what JSON cannot hold."""
    if isinstance(value, Settings):
        return value.describe()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Set):
        return sorted(map(as_json, value))
    if isinstance(value, Tensor):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}:{_hash(np.ascontiguousarray(value).data)}"
    if isinstance(value, nn.Module):
        layers = {type(layer).__name__: type(layer) for layer in value.modules()}
        plain = {k: v for k, v in vars(value).items() if isinstance(v, int | float | str)}
        return f"{type(value).__name__}:{digest([repr(value), layers, plain, value.state_dict()])}"
    if hasattr(value, "__qualname__"):
        return f"{value.__qualname__}:{plugins.fingerprint(value)}"
    return f"{type(value).__name__}:{_hash(cloudpickle.dumps(value))}"


def _hash(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
