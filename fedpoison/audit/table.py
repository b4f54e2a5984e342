"""A user's table, with the linear model that is audited on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedpoison.data.tables.encoding import encode, standardised
from fedpoison.data.tables.reading import read_table
from fedpoison.errors import ConfigError, unknown
from fedpoison.models import LinearModel, LinearRegression, LogisticRegression, SoftmaxRegression
from fedpoison.settings import spelling

_MODELS: dict[str, Callable[[], LinearModel]] = {
    "linear": LinearRegression,
    "logistic": LogisticRegression,
    "softmax": SoftmaxRegression,
}


@dataclass(frozen=True)
class Table:
    """`names` are the parameters'. `notes` say what was done to the file's values."""

    features: np.ndarray
    labels: np.ndarray
    names: list[str]
    model: LinearModel
    intercept: bool
    notes: list[str]

    @property
    def outputs(self) -> int:
        return len(self.names) // self.features.shape[1]


def load(
    path: Path,
    label: str,
    model: str | None,
    drop: Sequence[str],
    raw: bool,
    columns: Sequence[str] = (),
    **options: Any,
) -> Table:
    """Unless `raw`, numbers are standardised and the first feature is a constant 1."""
    if model is not None and (model := spelling(model)) not in _MODELS:
        raise unknown("model", model, _MODELS)
    cells, classes = read_table(path, label, columns), None if model is None else model != "linear"
    table = encode(cells, path.name, label, drop=drop, classes=classes, **options)
    labels, count, notes = table.labels, len(table.classes or ()), table.notes
    if model == "logistic" and count != 2:
        raise ConfigError(
            f"{path.name}: a logistic model needs two classes, but the label {label!r} has "
            f"{count:,}. A softmax model takes any number"
        )
    kind = {0: "linear", 2: "logistic"}.get(count, "softmax")
    features, names = table.completed(slice(None), standardise=not raw), table.names
    if not raw:
        features, names = np.column_stack([np.ones(len(labels)), features]), ["intercept", *names]
        labels = labels if count else standardised(labels, slice(None))
        scaled = "Numbers" if count else "Numbers and the label"
        notes.append(f"{scaled} are standardised, and an intercept is added (--raw does neither).")
    if kind == "softmax":
        names = [f"{label}: {name}" for label in table.classes or () for name in names]
    labels = labels if kind == "softmax" else labels.astype(float)
    return Table(features, labels, names, _MODELS[kind](), not raw, notes)
