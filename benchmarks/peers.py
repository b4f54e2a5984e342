"""Other libraries' rules, called as their users call them, on a matrix that is written out."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.strategies import GeoMed

Peer = Callable[[Any], Any]

HAS_BYZFL = find_spec("byzfl") is not None


def peers(rule: str, f: int, device: torch.device, steps: int = 0) -> dict[str, Peer]:
    """By name. Those with NumPy or Flower in theirs take an array, and the others a tensor."""
    found: dict[str, Peer] = {}
    if rule in ("cwtm", "cwmed"):
        found["torch.sort"] = lambda rows: _by_sort(rows, f if rule == "cwtm" else None)
    if HAS_BYZFL:
        found["ByzFL torch"] = _byzfl(rule, f, steps)
    if device.type == "cpu":
        if HAS_BYZFL:
            found["ByzFL NumPy"] = _byzfl(rule, f, steps)
        if rule in ("cwtm", "cwmed", "krum"):
            found["Flower"] = _flower(rule, f)
    return found


def takes_array(name: str) -> bool:
    return "NumPy" in name or "Flower" in name


def equal_accuracy(rows: Tensor, device: torch.device) -> int:
    """Enough of the peer's steps to come as near the median as we do, or within 1e-5 of it."""
    if not HAS_BYZFL:
        return 0
    exact = GeoMed()(rows.double())

    def error(found: Tensor) -> float:
        return float((found - exact).norm() / exact.norm())

    ours, steps = max(error(GeoMed()(rows)), 1e-5), 1
    while steps < 200 and error(peers("geomed", 0, device, steps)["ByzFL torch"](rows)) > ours:
        steps += 1 + steps // 5
    return steps


def _by_sort(rows: Tensor, f: int | None) -> Tensor:
    trim = (len(rows) - 1) // 2 if f is None else f
    return rows.sort(dim=0).values[trim : len(rows) - trim].mean(0)


def _byzfl(rule: str, f: int, steps: int) -> Peer:
    import byzfl

    return {
        "cwtm": byzfl.TrMean(f),
        "cwmed": byzfl.Median(),
        "krum": byzfl.Krum(f + 1),  # it counts one neighbour more
        "geomed": byzfl.GeometricMedian(nu=1e-12, T=steps),
        "clipmean": lambda rows: byzfl.Average()(byzfl.Clipping(1.0)(rows)),
        "nnm+cwtm": lambda rows: byzfl.TrMean(f)(byzfl.NNM(f)(rows)),
    }[rule]


def _flower(rule: str, f: int) -> Peer:
    from flwr.server.strategy import aggregate

    def peer(rows: np.ndarray) -> np.ndarray:
        replies = [([row], 1) for row in rows]
        if rule == "cwtm":
            return aggregate.aggregate_trimmed_avg(replies, (f + 0.5) / len(rows))[0]
        if rule == "krum":
            return aggregate.aggregate_krum(replies, f, 0)[0]
        return aggregate.aggregate_median(replies)[0]

    return peer
