"""The tasks on which `auto` is chosen, and those on which it is judged.

Both lists were fixed before version 2 was. A judging task must never inform a choice of attacks:
one that has done so moves to the first list. They are small, since each takes hundreds of runs.
"""

from pathlib import Path
from typing import Any

from sklearn.datasets import load_digits
from torch import nn

from fedpoison.data import MNIST, Arrays, FashionMNIST

Tasks = dict[str, dict[str, Any]]

RULES = [
    *("mean", "cwmed", "cwtm", "geomed", "multi-krum", "centered-clipping", "caf"),
    *("bucketing+cwmed", "nnm+cwtm", "nnm+geomed"),
]
_TESTED = 2000


def _images(kind: Any, count: int, *, pooled: int = 2) -> Arrays:
    """With each square of `pooled` × `pooled` pixels averaged."""
    loaded = kind(size=count).load(0)
    parts: dict[str, Any] = {}
    for prefix, samples in ("", loaded.train), ("test_", loaded.test.part(0, _TESTED)):
        pixels = nn.functional.avg_pool2d(samples.inputs.reshape(-1, 1, 28, 28), pooled)
        parts |= {f"{prefix}inputs": pixels, f"{prefix}labels": samples.labels}
    return Arrays(**parts)


def small_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 6, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(6, 12, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(48, 10)),
    )


def chosen(folder: Path) -> Tasks:
    """Like those on which version 1 was chosen or found wanting."""
    fashion, digits = _images(FashionMNIST, 10_000), _images(MNIST, 4000)
    board = {"sources": 20, "poisons": 5, "partition": "dirichlet(alpha=1)", "batch": 25}
    board |= {"data": fashion, "momentum": 0.9, "rounds": 100}
    return {
        "raw": board | {"model": "mlp(width=16)", "optimizer": {"lr": 0.4}},
        "centred": board | {"model": "softmax", "normalize": True, "optimizer": {"lr": 0.2}},
        "deep": {
            **{"data": digits, "model": "mlp(width=12, depth=2)", "sources": 14, "poisons": 3},
            **{"partition": "dirichlet(alpha=2)", "batch": 32, "momentum": 0.5},
            **{"optimizer": {"lr": 0.6}, "rounds": 80},
        },
        "sampled": {
            **{"data": digits, "model": "random-features(dim=200)", "sources": 30, "sampled": 10},
            **{"poisons": 2, "partition": "dirichlet(alpha=0.5)", "batch": 50, "rounds": 40},
            "local": {"epochs": 1, "optimizer": {"name": "sgd", "lr": 0.1}},
        },
    }


def unseen(folder: Path) -> Tasks:
    """The table is written to the folder."""
    fashion, digits = _images(FashionMNIST, 6000), _images(MNIST, 6000)
    if not (table := folder / "digits.csv").exists():
        load_digits(as_frame=True).frame.to_csv(table, index=False)
    return {
        "cnn": {
            **{"data": digits, "model": small_cnn, "normalize": True, "sources": 12, "poisons": 3},
            **{"partition": "dirichlet(alpha=3)", "batch": 8, "momentum": 0.8, "rounds": 60},
            **{"optimizer": {"name": "sgd", "lr": 0.3}, "evaluate_every": 6},
        },
        "table": {
            "data": {"name": "table", "path": table, "label": "target", "classes": True},
            **{"model": "softmax", "sources": 16, "poisons": 4, "partition": "dirichlet(alpha=1)"},
            **{"batch": 16, "momentum": 0.6, "optimizer": {"lr": 0.5}, "rounds": 60},
        },
        "fedavg": {
            **{"data": fashion, "model": "mlp(width=24)", "normalize": True, "sources": 60},
            **{"sampled": 12, "poisons": 3, "partition": "dirichlet(alpha=0.7)", "batch": 25},
            "local": {"steps": 4, "optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.5}},
            "rounds": 40,
        },
        "adam": {
            **{"data": digits, "model": "mlp(width=20)", "sources": 15, "poisons": 4, "batch": 16},
            **{"optimizer": {"name": "adam", "lr": 0.02}, "rounds": 60},
        },
        "skewed": {
            **{"data": fashion, "model": "softmax", "sources": 20, "poisons": 3, "batch": 32},
            **{"partition": "classes(each=5)", "momentum": 0.7, "rounds": 60},
            "optimizer": {"lr": 0.5, "schedule": "cosine"},
        },
        "per-datum": {
            **{"data": digits, "model": "softmax", "normalize": True, "batch": 50, "poisons": 8},
            **{"optimizer": {"lr": 0.3}, "rounds": 60},
        },
    }
