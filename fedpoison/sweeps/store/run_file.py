"""A finished run as the arrays of its file, and back. docs/results.md gives the format."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch

from fedpoison.data import Data, Samples, Task
from fedpoison.experiment import Experiment
from fedpoison.models import Model
from fedpoison.models.normalization import Normalization
from fedpoison.models.recipe import OwnTensors, Recipe, Shapes
from fedpoison.models.weights import Weights
from fedpoison.result import Result
from fedpoison.settings.plugins import Portable
from fedpoison.settings.plugins.digests import as_json
from fedpoison.support.records import RULE_SECONDS

Arrays = Mapping[str, np.ndarray]

_NORMALIZATION = "normalization"  # two rows: each column's mean, and its deviation
_OWN, _OWN_ROWS = "own:", "own_rows"
_BUFFER = "buffer:"
_LISTED = 1000  # the most parameters of a start that a run's own file holds


def start_of(experiment: Experiment) -> Weights | None:
    """What a folder keeps once, for all the runs that start from it."""
    start = experiment.start
    if isinstance(start, tuple) and len(start) > _LISTED:
        return Weights({"parameters": np.array(start)})
    return start if isinstance(start, Weights) else None


def written(result: Result, experiment: Experiment, about: dict[str, Any]) -> dict[str, Any]:
    """The arrays of a run's file."""
    history = result.history.drop(columns=RULE_SECONDS, errors="ignore")
    about |= {
        "status": result.status,
        "metrics": list(result.metrics.items()),
        "untrained": list(result.untrained.items()),
        "history_columns": list(history.columns),
    }
    arrays = {"parameters": result.parameters.numpy(), "history": history.to_numpy()}
    if RULE_SECONDS in result.history:  # apart, so that every other array repeats bit for bit
        arrays[RULE_SECONDS] = result.history[RULE_SECONDS].to_numpy()
    for name, samples in (("poison", result.poisons), ("triggered", result.triggered)):
        if samples is not None:
            arrays[f"{name}_inputs"] = samples.inputs.numpy()
            arrays[f"{name}_labels"] = samples.labels.numpy()
    for name, table in (("rejections", result.rejections), ("trace", result.trace)):
        if table is not None:
            arrays |= {f"{name}:{column}": values.to_numpy() for column, values in table.items()}
    if attacked := experiment.attack_rounds and experiment.population.attack_rounds:
        about["attack_window"] = [attacked[0], attacked[-1]]
    if result.sources is not None:
        arrays["sources"] = result.sources.to_numpy(float)
        named = not isinstance(result.sources.index, pd.RangeIndex)
        about["source_columns"] = list(result.sources.columns)
        about["source_names"] = list(result.sources.index) if named else None
    if (recipe := result._recipe) is not None:
        about["shapes"] = list(recipe.shapes.items())
        about["data"] = Shapes.of(experiment.data).facts
        arrays |= {
            _BUFFER + name: buffer.numpy() for name, buffer in (recipe.buffers or {}).items()
        }
        if recipe.own:
            arrays[_OWN_ROWS] = recipe.own.rows
            arrays |= {_OWN + name: rows.numpy() for name, rows in recipe.own.tensors.items()}
        if recipe.normalization:
            arrays[_NORMALIZATION] = torch.stack([*recipe.normalization]).numpy()
    return {"about": np.array(as_json(about)), **arrays}


def about_of(arrays: Arrays) -> dict[str, Any]:
    """Its settings, status and metrics."""
    return json.loads(arrays["about"].item())


def history_of(arrays: Arrays, about: dict[str, Any]) -> pd.DataFrame:
    """As `Result.history`."""
    history = pd.DataFrame(arrays["history"], columns=about["history_columns"])
    if RULE_SECONDS in arrays:
        history[RULE_SECONDS] = arrays[RULE_SECONDS]
    return history.rename_axis("round")


def sources_of(arrays: Arrays, about: dict[str, Any]) -> pd.DataFrame | None:
    """As `Result.sources`."""
    if "sources" not in arrays:
        return None
    table = pd.DataFrame(arrays["sources"], about["source_names"], about["source_columns"])
    counts = {name: int for name in table if name.startswith(("size", "compromised", "class "))}
    return table.astype(counts).rename_axis("source")


def rejections_of(arrays: Arrays, about: dict[str, Any]) -> pd.DataFrame | None:
    """As `Result.rejections`."""
    return _table(arrays, "rejections:")


def trace_of(arrays: Arrays, about: dict[str, Any]) -> pd.DataFrame | None:
    """As `Result.trace`."""
    return _table(arrays, "trace:")


def _table(arrays: Arrays, prefix: str) -> pd.DataFrame | None:
    names = [name for name in arrays if name.startswith(prefix)]
    return pd.DataFrame({n.removeprefix(prefix): arrays[n] for n in names}) if names else None


def poisons_of(arrays: Arrays, about: dict[str, Any]) -> Samples | None:
    """As `Result.poisons`."""
    return _samples(arrays, "poison")


def triggered_of(arrays: Arrays, about: dict[str, Any]) -> Samples | None:
    """As `Result.triggered`."""
    return _samples(arrays, "triggered")


def _samples(arrays: Arrays, name: str) -> Samples | None:
    if f"{name}_inputs" not in arrays:
        return None
    return Samples(*(torch.from_numpy(arrays[f"{name}_{part}"]) for part in ("inputs", "labels")))


def result_of(arrays: Arrays, about: dict[str, Any], start: Callable[[str], Weights]) -> Result:
    """`start` reads a starting model by its hash."""
    return Result(
        status=about["status"],
        metrics=dict(about["metrics"]),
        untrained=dict(about["untrained"]),
        parameters=torch.from_numpy(arrays["parameters"]),
        history=history_of(arrays, about),
        poisons=poisons_of(arrays, about),
        rejections=rejections_of(arrays, about),
        trace=trace_of(arrays, about),
        triggered=triggered_of(arrays, about),
        sources=sources_of(arrays, about),
        _recipe=None if about["status"] == "measured" else _recipe(arrays, about, start),
    )


def _recipe(
    arrays: Arrays, about: dict[str, Any], start: Callable[[str], Weights]
) -> Recipe | None:
    settings = about["experiment"]
    model = _built_in(Model, settings["model"])
    data = (
        Shapes(facts=about["data"])
        if "data" in about
        else _data_without_shapes(arrays, about, model)
    )
    if data is None:
        return None
    weights = start(settings["start"]["weights"]) if isinstance(settings["start"], dict) else None
    listed = weights is not None and weights.tensors.keys() == {"parameters"}
    return Recipe(
        model=None if model is None else Portable(model),
        data=Portable(data),
        seed=settings["seed"],
        start=None if listed else weights,
        own=OwnTensors(arrays[_OWN_ROWS], _tensors(arrays, _OWN)) if _OWN_ROWS in arrays else None,
        buffers=_tensors(arrays, _BUFFER) if "shapes" in about else None,
        shapes={name: tuple(shape) for name, shape in about.get("shapes", ())},
        normalization=Normalization(*torch.from_numpy(arrays[_NORMALIZATION]))
        if _NORMALIZATION in arrays
        else None,
    )


def _tensors(arrays: Arrays, prefix: str) -> dict[str, torch.Tensor]:
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): torch.from_numpy(arrays[name]) for name in names}


def _built_in(kind: Any, described: dict[str, Any]) -> Any:
    ours = described["name"] in kind.built_in() and not {"code", "content"} & described.keys()
    return kind.resolve(described | {"name": kind.built_in()[described["name"]]}) if ours else None


def _data_without_shapes(arrays: Arrays, about: dict[str, Any], model: Model | None) -> Data | None:
    """The data of a run that was stored without their shapes."""
    described = about["experiment"]["data"]
    if (data := _built_in(Data, described)) or "content" not in described:
        return data
    count, *shape = described["shape"]
    facts = {"task": Task.CLASSES, "count": count, "shape": shape, "label_shape": ()}

    def shapes(outputs: int) -> Data:
        return Shapes(facts={**facts, "outputs": outputs, "token_count": None})

    if model is None:
        return shapes(1)
    one, two = (model.parameter_count(shapes(outputs)) for outputs in (1, 2))
    return shapes(1 + (len(arrays["parameters"]) - one) // (two - one))
