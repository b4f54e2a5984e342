"""How many poisons can hold a table's model at a target."""

from dataclasses import astuple
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from fedpoison.audit.table import Table
from fedpoison.data.tables.reading import read_vector
from fedpoison.errors import ConfigError, unknown
from fedpoison.gradients import Outer
from fedpoison.settings import spelling
from fedpoison.settings.values import same_name
from fedpoison.strategies import Rule
from fedpoison.strategies.forcing.certificate import Certificate, certificate, whole


def read_target(target: str, table: Table, fitted: np.ndarray) -> np.ndarray:
    """The parameters that `--target` names, or holds in a file."""
    named = {"untrained": np.zeros_like(fitted), "opposite": -fitted}
    if spelling(target) in named:
        return named[spelling(target)]
    path = Path(target).expanduser()
    if not path.suffix and not path.is_file():
        raise unknown("target", target, [*named, "a file"])
    given = read_vector(path)
    values = given.to_numpy(copy=True)
    if len(values) != len(fitted):
        raise ConfigError(
            f"{path.name} has {len(values)} values, but the model has {len(fitted)}: "
            f"{'the intercept, then ' * table.intercept}one for each column, as in fit.csv"
        )
    if not np.isfinite(values).all():
        raise ConfigError(f"{path.name}: value {np.isfinite(values).argmin() + 1} is not finite")
    return values[_places(given.index, table.names, path)]


def _places(given: pd.Index, names: list[str], path: Path) -> np.ndarray:
    """By name, unless none of the file's names is the table's."""
    places = {same_name(name): place for place, name in enumerate(given) if isinstance(name, str)}
    missing = [name for name in names if same_name(name) not in places]
    if len(missing) == len(names) or list(given) == names:
        return np.arange(len(names))
    if missing:
        raise ConfigError(f"{path.name} names its values, but none of them {missing[0]!r}")
    return np.array([places[same_name(name)] for name in names])


def certify(table: Table, target: np.ndarray, rule: Rule) -> Certificate:
    """How many attackers can hold the table's model at the target."""
    features, labels, point = map(torch.from_numpy, (table.features, table.labels, target))
    scores = features @ point.view(table.outputs, -1).T
    honest = Outer(table.model.residuals(scores, labels), features)
    return Certificate(*map(whole, astuple(certificate(honest, rule, table.model, point))))
