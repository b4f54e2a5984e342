"""A particular model, such as an attack's target: named, listed, or kept in a file."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BeforeValidator, ValidationInfo
from torch import Tensor

from fedpoison.data import Data
from fedpoison.data.reading import read_vector
from fedpoison.data.synthetic import Synthetic
from fedpoison.errors import ConfigError, unknown
from fedpoison.files import located
from fedpoison.models import LinearModel, Model
from fedpoison.models.base import Learner
from fedpoison.settings import spelling

NAMES = ("untrained", "true", "opposite")


def _read(point: Any, info: ValidationInfo) -> Any:
    if isinstance(point, str | Path):
        if spelling(point) in NAMES:
            return spelling(point)
        if not Path(point).suffix and not located(point).is_file():
            raise unknown(info.field_name or "model", str(point), NAMES)
        point = read_vector(located(point)).tolist()
    if isinstance(point, Tensor | np.ndarray):
        point = point.flatten().tolist()
    if point is True:  # what TOML makes of the name without its quotes
        return "true"
    if not isinstance(point, list | tuple) or not point:
        raise ValueError(f"give one of {', '.join(NAMES)}, a list of parameters, or their file")
    if not np.isfinite(numbers := np.array(point, dtype=float)).all() or numbers.ndim != 1:
        raise ValueError("the parameters must be one list of finite numbers")
    return tuple(numbers.tolist())


Point = Annotated[str | tuple[float, ...], BeforeValidator(_read)]


def with_true_model(data: Data, model: Model) -> Synthetic | None:
    """The data, if they have true coefficients that the model's parameters estimate."""
    return data if isinstance(data, Synthetic) and isinstance(model, LinearModel) else None


def check(point: Point, role: str, data: Data, model: Model) -> None:
    if isinstance(point, tuple) and len(point) != (count := model.parameter_count(data)):
        raise ConfigError(f"{role} has {len(point)} values, but the model has {count} parameters")
    if point in ("true", "opposite") and with_true_model(data, model) is None:
        raise ConfigError(
            f"{role} = {point!r} needs a true model, as a linear model of synthetic data has"
        )


def parameters_at(point: Point, data: Data, learner: Learner) -> Tensor:
    if point == "untrained":
        return learner.initial_parameters()
    if isinstance(point, tuple):
        return torch.tensor(point, dtype=learner.dtype, device=learner.device)
    assert isinstance(data, Synthetic)
    truth = data.true_model[: learner.dim].to(learner.device, learner.dtype)
    return truth if point == "true" else -truth
