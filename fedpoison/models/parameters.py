"""A particular model, such as an attack's target: named, listed, or kept in a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import PlainValidator, ValidationInfo
from torch import Tensor

from fedpoison.data import Data
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.data.tables.reading import read_vector
from fedpoison.errors import ConfigError, unknown
from fedpoison.models import LinearModel, Model
from fedpoison.models.base import Learner
from fedpoison.models.weights import Weights
from fedpoison.settings import spelling
from fedpoison.support.files import located

NAMES = ("untrained", "true", "opposite")


def _read(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, str | Path):
        if spelling(given) in NAMES:
            return spelling(given)
        if not Path(given).suffix and not located(given).is_file():
            raise unknown(info.field_name or "model", str(given), NAMES)
        given = read_vector(located(given)).tolist()
    if isinstance(given, Tensor | np.ndarray):
        given = given.flatten().tolist()
    if given is True:  # what TOML makes of the name without its quotes
        return "true"
    if not isinstance(given, list | tuple) or not given:
        raise ValueError(f"give one of {', '.join(NAMES)}, a list of parameters, or their file")
    if not np.isfinite(numbers := np.array(given, dtype=float)).all() or numbers.ndim != 1:
        raise ValueError("the parameters must be one list of finite numbers")
    return tuple(numbers.tolist())


def _read_any(given: Any, info: ValidationInfo) -> Any:
    suffix = Path(given).suffix.lower() if isinstance(given, str | Path) else ""
    if suffix == ".safetensors":
        return Weights.read(located(given))
    if suffix in (".pt", ".pth", ".ckpt", ".bin", ".pkl"):
        raise ConfigError(
            f"{info.field_name} does not unpickle {Path(given).name}: pass its state dict, or save "
            "that with safetensors.torch.save_file"
        )
    given = given.state_dict() if hasattr(given, "state_dict") else given
    if isinstance(given, Mapping):
        return Weights(given, str(info.field_name))
    return given if isinstance(given, Weights) else _read(given, info)


Parameters = Annotated[str | tuple[float, ...] | Weights, PlainValidator(_read_any)]


def with_true_model(data: Data, model: Model) -> Synthetic | None:
    """The data, if they have true coefficients that the model's parameters estimate."""
    estimates = isinstance(model, LinearModel) and model.score_count(data) == data.outputs
    return data if isinstance(data, Synthetic) and estimates else None


def check_parameters(given: Parameters, role: str, data: Data, model: Model) -> None:
    """Raise a ConfigError unless they fit the model. `role` is their key."""
    if isinstance(given, Weights):
        layout = model.layout(data)
        given.check(layout.shapes, layout.trained, role)
        for name in given.tensors.keys() & layout.trained.keys():
            if not given.tensors[name].isfinite().all():
                raise ConfigError(f"{role}'s {name!r} holds NaN or infinity")
    if isinstance(given, tuple) and len(given) != (count := model.parameter_count(data)):
        raise ConfigError(f"{role} has {len(given)} values, but the model has {count} parameters")
    if given in ("true", "opposite") and with_true_model(data, model) is None:
        raise ConfigError(
            f"{role} = {given!r} needs a true model, as a linear model of synthetic data has"
        )


def parameters_at(given: Parameters, data: Data, learner: Learner) -> Tensor:
    """As a flat vector on the run's device."""
    if isinstance(given, Weights):
        return learner.flat(given.tensors).to(learner.device, learner.dtype, copy=True)
    if given == "untrained":
        return learner.initial_parameters()
    if isinstance(given, tuple):
        if len(given) != learner.dim:
            raise ConfigError("where sources keep some layers, give a state dict and not a list")
        return torch.tensor(given, dtype=learner.dtype, device=learner.device)
    assert isinstance(data, Synthetic)
    truth = data.true_model[: learner.dim].to(learner.device, learner.dtype)
    return truth if given == "true" else -truth
