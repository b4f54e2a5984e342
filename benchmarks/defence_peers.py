"""The defences of other people's repositories, called as their own training loops call them."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

Round = Callable[[], Callable[[], Any]]
"""Call it to prepare a round's input, and then what it gives, which alone is timed."""

FOLDER = "FEDPOISON_PEERS"


class Missing(Exception):
    """Why a peer cannot run."""


def peers(rule: str) -> dict[str, Callable[[nn.Module, np.ndarray], Round]]:
    found: dict[str, Callable[[nn.Module, np.ndarray], Round]] = {}
    if rule == "foolsgold":  # they use float64, but float32 is faster
        found = {f"authors, {kind}": partial(_foolsgold, kind) for kind in ("float64", "float32")}
    if rule == "signguard":
        found = {"authors": _signguard}
    return {**found, "FLPoison": partial(_flpoison, rule)}


def _foolsgold(dtype: str, model: nn.Module, rows: np.ndarray) -> Round:
    """Their loop clips and sums the rows, and their function does the rest."""
    theirs = _module("DistributedML/FoolsGold", "ML/code/model_aggregator.py")
    theirs.init(*rows.shape, 10)
    sums, features = np.zeros_like(rows, dtype), np.arange(rows.shape[1])

    def aggregate(own: np.ndarray) -> np.ndarray:
        np.divide(own, np.array([[max(1, np.linalg.norm(row))] for row in own], own.dtype), own)
        return theirs.foolsgold(own, np.add(sums, own, out=sums), features, 0, None)

    return lambda: partial(aggregate, rows.astype(dtype))


def _signguard(model: nn.Module, rows: np.ndarray) -> Round:
    theirs = _module("JianXu95/SignGuard", "aggregators/signguard.py", tools=ModuleType("tools"))
    rule, tensors = theirs.signguard_multiclass(), list(torch.from_numpy(rows))
    return lambda: lambda: rule.aggregate(tensors)[0]


def _flpoison(rule: str, model: nn.Module, rows: np.ndarray) -> Round:
    """Its packages import all their models and rules, so only the files in use are loaded."""
    load = partial(_module, "vio1etus/FLPoison")
    known: dict[str, Any] = {"aggregators": SimpleNamespace(aggregator_registry=lambda cls: cls)}
    for name in [
        "fl.models.model_utils",
        "aggregators.aggregator_utils",
        "aggregators.aggregatorbase",
    ]:
        known[name] = load(f"{name.replace('.', '/')}.py", **known)
    name = {"foolsgold": "FoolsGold", "flame": "FLAME", "signguard": "SignGuard"}[rule]
    quiet = {"gamma": 1e-12} if rule == "flame" else None
    arguments = SimpleNamespace(algorithm="FedSGD", num_clients=len(rows), defense_params=quiet)
    theirs = getattr(load(f"aggregators/{rule}.py", **known), name)(arguments)
    sign = -1 if rule == "flame" else 1  # it adds a row to the model, where ours is subtracted

    def aggregate(own: np.ndarray) -> np.ndarray:
        return sign * theirs.aggregate(own, last_global_model=model)

    return lambda: partial(aggregate, sign * rows)


def _module(repository: str, file: str, /, **imports: Any) -> Any:
    """One file of a checkout, for which `imports` stand in for modules."""
    if not (folder := os.environ.get(FOLDER)):
        raise Missing(f"{FOLDER} names no folder with a checkout of {repository}")
    names = repository.replace("/", "+"), repository.partition("/")[2]
    path = next((p for name in names if (p := Path(folder, name, file)).is_file()), None)
    spec = path and spec_from_file_location(path.stem, path)
    if not spec or not spec.loader:
        raise Missing(f"{folder} holds no checkout of {repository}")
    module = module_from_spec(spec)
    module.int = _whole  # type: ignore[attr-defined]
    sys.modules.update(imports)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        raise Missing(f"it cannot be imported: {error}") from None
    finally:
        for name in imports:
            del sys.modules[name]
    return module


def _whole(number: Any) -> int:
    """They call `int` on arrays of one number, which NumPy no longer allows."""
    return int(np.asarray(number).item())
