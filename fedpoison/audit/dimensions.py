"""Which model size does best on held-out rows, under poison."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedpoison.audit.fit import fit, stable_rate
from fedpoison.audit.table import Table
from fedpoison.data import Arrays
from fedpoison.experiment import Experiment
from fedpoison.models import LinearRegression
from fedpoison.strategies import Rule
from fedpoison.support.streams import numpy_stream
from fedpoison.sweeps.plan.sweep import Cell

_SIZES = 8
_MINORITY_ROWS = 4  # that a source expects outside the commonest class
_FEWEST_SOURCES = 20


@dataclass(frozen=True, kw_only=True)
class Effort:
    """How much is searched. Each split draws its own `rows` of a table that has more."""

    splits: int
    rounds: int
    rows: int


def training_rows(table: Table, most: int) -> int:
    """How many of the rows that a split draws are trained on."""
    return min(len(table.labels), most) * 3 // 4


def sources(table: Table, most: int) -> int | None:
    """Among how many sources the training rows are dealt. None gives each row its own.

    A row's gradient always points to its own class, however sure the model is. So a median of
    single rows sides with the commonest class for ever, and the loss grows without bound. The mean
    over a source that holds several classes can point either way.
    """
    if isinstance(table.model, LinearRegression):
        return None
    rows = training_rows(table, most)
    minority = 1 - np.bincount(table.labels.astype(int)).max() / len(table.labels)
    return min(rows, max(_FEWEST_SOURCES, rows // math.ceil(_MINORITY_ROWS / minority)))


def cells(table: Table, rule: Rule, poisons: int, effort: Effort) -> Iterator[Cell]:
    """The poisons are chosen each round to lead training to the opposite of the clean fit."""
    sizes = np.unique(np.geomspace(1 + table.intercept, table.features.shape[1], _SIZES).round())
    for seed in range(effort.splits):
        data = _split(table, seed, effort.rows)
        for dim in map(int, sizes):
            features = data.inputs[:, :dim]
            fitted = fit(table.model, features, data.labels, data.outputs)
            settings: dict[str, Any] = {
                "data": data,
                "model": table.model.replace(dim=dim),
                "sources": sources(table, effort.rows),
                "strategy": rule,
                "attack": {"name": "takeover", "target": -fitted},
                "level": "data" if table.model.invertible else "gradient",
                "optimizer": {"name": "sgd", "lr": stable_rate(table.model, features)},
                "rounds": effort.rounds,
                "dtype": "float64",
                "seed": seed,
            }
            for count in sorted({0, poisons}):
                coordinates = {"model.dim": dim, "poisons": count, "seed": seed}
                yield Cell(coordinates, Experiment(**settings, poisons=count))


def _split(table: Table, seed: int, most: int) -> Arrays:
    """A quarter is held out. Columns go by their correlation with the label on the rest."""
    rows = numpy_stream(seed, "audit").permutation(len(table.labels))[:most]
    if table.outputs > 1 and table.labels[rows].max() < table.outputs - 1:
        rows[-1] = table.labels.argmax()  # the last class decides the model's size
    train, test = np.split(rows, [training_rows(table, most)])
    features, labels = table.features[train], table.labels[train]
    spread = features.std(0)
    wanted = labels[:, None] if table.outputs == 1 else labels[:, None] == np.arange(table.outputs)
    covariances = np.linalg.norm((wanted - wanted.mean(0)).T @ features, axis=0)
    strength = covariances / np.where(spread > 0, spread, np.inf)
    strength[: table.intercept] = np.inf
    order = np.argsort(-strength, kind="stable")
    return Arrays(
        inputs=features[:, order],
        labels=labels,
        test_inputs=table.features[test][:, order],
        test_labels=table.labels[test],
    )
