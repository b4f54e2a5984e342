"""Which model size does best on held-out rows, under poison."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fedpoison.audit.fit import fit, stable_rate
from fedpoison.audit.table import Table
from fedpoison.data import Arrays
from fedpoison.experiment import Experiment
from fedpoison.strategies import Rule
from fedpoison.support.streams import numpy_stream
from fedpoison.sweeps.sweep import Cell

MAX_ROWS = 20_000
_SIZES = 8


def training_rows(table: Table) -> int:
    return min(len(table.labels), MAX_ROWS) * 3 // 4


def cells(table: Table, rule: Rule, poisons: int, splits: int, rounds: int) -> Iterator[Cell]:
    """The poisons are data, chosen each round to lead training to the opposite of the clean fit."""
    sizes = np.unique(np.geomspace(1 + table.intercept, len(table.names), _SIZES).round())
    for seed in range(splits):
        data = _split(table, seed)
        for dim in map(int, sizes):
            features = data.inputs[:, :dim]
            settings: dict[str, Any] = {
                "data": data,
                "model": table.model.replace(dim=dim),
                "strategy": rule,
                "attack": {"name": "takeover", "target": -fit(table.model, features, data.labels)},
                "level": "data",
                "optimizer": {"name": "sgd", "lr": stable_rate(table.model, features)},
                "rounds": rounds,
                "dtype": "float64",
                "seed": seed,
            }
            for count in sorted({0, poisons}):
                coordinates = {"model.dim": dim, "poisons": count, "seed": seed}
                yield Cell(coordinates, Experiment(**settings, poisons=count))


def _split(table: Table, seed: int) -> Arrays:
    """A quarter is held out. Columns go by their correlation with the label on the rest."""
    rows = numpy_stream(seed, "audit").permutation(len(table.labels))[:MAX_ROWS]
    train, test = np.split(rows, [training_rows(table)])
    features, labels = table.features[train], table.labels[train]
    spread = features.std(0)
    strength = np.abs((labels - labels.mean()) @ features) / np.where(spread > 0, spread, np.inf)
    strength[: table.intercept] = np.inf
    order = np.argsort(-strength, kind="stable")
    return Arrays(
        inputs=features[:, order],
        labels=labels,
        test_inputs=table.features[test][:, order],
        test_labels=table.labels[test],
    )
