"""From a file's cells to the numbers that a model is trained on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fedpoison.data.reading import read_table, same_name
from fedpoison.errors import ConfigError, unknown
from fedpoison.models import LinearModel, LinearRegression, LogisticRegression
from fedpoison.settings import spelling

MIN_ROWS, MAX_COLUMNS = 10, 100_000
_FEW_VALUES = 10
_LARGEST = 1e100  # its square must not overflow
_MODELS = {"linear": LinearRegression, "logistic": LogisticRegression}
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class Table:
    """`names` are the features'. `notes` say what was done to the file's values."""

    features: np.ndarray
    labels: np.ndarray
    names: list[str]
    model: LinearModel
    intercept: bool
    notes: list[str]


def load(path: Path, label: str, model: str | None, drop: Sequence[str], raw: bool) -> Table:
    """Unless `raw`, columns are standardised and the first feature is a constant 1."""
    if model is not None and spelling(model) not in _MODELS:
        raise unknown("model", model, _MODELS)
    cells = read_table(path, label)
    columns = {same_name(name): name for name in cells}
    for name in drop:
        if same_name(name) not in columns:
            raise unknown(f"column in {path.name}:", name, cells)
    left_out = {same_name(name) for name in (label, *drop)}
    names = [name for key, name in columns.items() if key not in left_out]
    if len(cells) < MIN_ROWS or not 1 <= len(names) <= MAX_COLUMNS:
        raise ConfigError(
            f"{path.name} has {len(cells):,} rows and {len(names):,} columns beside the label. "
            f"An audit needs at least {MIN_ROWS} rows, and 1 to {MAX_COLUMNS:,} columns"
        )

    features = np.column_stack([_numbers(cells[name], path) for name in names])
    labels, kind, notes = _labels(cells[columns[same_name(label)]], model, path)
    _refuse_totals(np.column_stack([features, labels]), cells.index[-1], path)
    for name, column in zip(names, features.T, strict=True):
        if _identifies(name, column):
            notes.append(f"Column {name!r} seems to number the rows: --drop leaves it out.")
    if not raw:
        features = np.column_stack([np.ones(len(cells)), _standardised(features)])
        labels = _standardised(labels) if kind == "linear" else labels
        scaled = "Columns and the label" if kind == "linear" else "Columns"
        notes.append(f"{scaled} are standardised, and an intercept is added (--raw does neither).")
    return Table(
        features, labels, ["intercept"] * (not raw) + names, _MODELS[kind](), not raw, notes
    )


def _refuse_totals(values: np.ndarray, row: int, path: Path) -> None:
    if values[-1].any() and np.allclose(values[:-1].sum(0), values[-1], rtol=1e-3, atol=0):
        raise ConfigError(f"{path.name}: row {row} holds the totals of the others. Remove it")


def _identifies(name: str, column: np.ndarray) -> bool:
    if (column % 1).any() or len(np.unique(column)) < len(column):
        return False
    return np.ptp(column) < len(column) or bool(re.search(r"(^|[ _])id$", same_name(name)))


def _numbers(
    column: pd.Series, path: Path, advice: str = "--drop leaves a column out"
) -> np.ndarray:
    _refuse_empty(column, path)
    numbers = column
    if not pd.api.types.is_numeric_dtype(column):
        text = column.astype(str).str.strip().str.lower()
        numbers = pd.to_numeric(text, errors="coerce").fillna(text.map(_TRUTH))
    wrong = ~(numbers.astype(float).abs() < _LARGEST)
    if wrong.any():
        # One word keeps a whole column as text, decimal commas and all: name the word.
        words = wrong & ~column.astype(str).str.fullmatch(r"\s*[-+]?\d*,\d+([eE][-+]?\d+)?\s*")
        row = (words if words.any() else wrong).idxmax()
        raise ConfigError(
            f"{path.name}: column {column.name!r}, row {row} holds {str(column[row])!r}, "
            f"not a finite number. Mend the cell; {advice}"
        )
    return numbers.to_numpy(float)


def _refuse_empty(column: pd.Series, path: Path) -> None:
    if (empty := column.isna()).any():
        others = f", and in {empty.sum() - 1:,} more" if empty.sum() > 1 else ""
        raise ConfigError(
            f"{path.name}: column {column.name!r} has no value in row {empty.idxmax()}{others}"
        )


def _labels(column: pd.Series, model: str | None, path: Path) -> tuple[np.ndarray, str, list[str]]:
    _refuse_empty(column, path)
    values = column if pd.api.types.is_numeric_dtype(column) else column.map(same_name)
    classes = sorted(values.unique().tolist())
    if len(classes) == 1:
        raise ConfigError(f"{path.name}: the label {column.name!r} is {classes[0]!r} in every row")
    if len(classes) > 2 and all(isinstance(c, str) and not re.search(r"\d", c) for c in classes):
        counts = values.value_counts()
        raise ConfigError(
            f"{path.name}: a label of words must have two classes, but {column.name!r} has "
            f"{len(classes):,}. The rarest is {counts.index[-1]!r}, first in row "
            f"{(values == counts.index[-1]).idxmax()}"
        )
    kind = spelling(model or ("logistic" if len(classes) == 2 else "linear"))
    if kind == "linear":
        few = f"The label has only {len(classes)} values. They are taken as amounts, not classes."
        numbers = _numbers(column, path, "a label of words must have two classes")
        return numbers, kind, [few] * (model is None and len(classes) <= _FEW_VALUES)
    if len(classes) != 2:
        raise ConfigError(
            f"{path.name}: a logistic model needs two classes, but the label {column.name!r} has "
            f"{len(classes):,}, such as {', '.join(map(repr, classes[:3]))}"
        )
    note = [] if classes == [0, 1] else [f"Class 1 is {classes[1]!r}, and 0 is {classes[0]!r}."]
    return (values == classes[1]).to_numpy(float), kind, note


def _standardised(values: np.ndarray) -> np.ndarray:
    varies = np.ptp(values, axis=0) > 0
    return varies * (values - values.mean(0)) / np.where(varies, values.std(0), 1)
