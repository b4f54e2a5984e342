"""Parameters and gradients as Flower records. Each form travels as its factors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from torch import Tensor

from fedpoison.gradients import Dense, Gradients, Outer, Repeated
from fedpoison.support import trees

_MODEL = ("parameters", "buffers")


@dataclass(frozen=True, kw_only=True)
class Order:
    """What the server asks of a node in one round."""

    parameters: Tensor
    run: int
    round: int
    cohorts: int
    factored: bool
    with_features: bool = True
    buffers: Tensor | None = None

    def write(self) -> RecordDict:
        config = {key: value for key, value in vars(self).items() if key not in _MODEL}
        arrays = to_record(parameters=self.parameters, buffers=self.buffers)
        return RecordDict({"arrays": arrays, "config": ConfigRecord(config)})

    @classmethod
    def read(cls, content: RecordDict) -> "Order":
        config: dict[str, Any] = dict(content.config_records["config"])
        model = {key: to_tensor(array) for key, array in content.array_records["arrays"].items()}
        return cls(parameters=model["parameters"], buffers=model.get("buffers"), **config)


def to_record(**tensors: Tensor | None) -> ArrayRecord:
    """Those that are None are left out."""
    return ArrayRecord({k: Array(t.cpu().numpy()) for k, t in tensors.items() if t is not None})


def to_tensor(array: Array) -> Tensor:
    """On the CPU."""
    return torch.from_numpy(array.numpy())


def pack_tree(tree: Any) -> ArrayRecord:
    """Nested state as a Flower record, without pickle."""
    return ArrayRecord({key: Array(array) for key, array in trees.flatten(tree).items()})


def unpack_tree(record: ArrayRecord, device: torch.device) -> Any:
    """The other way."""
    return trees.unflatten({key: array.numpy() for key, array in record.items()}, device)


def pack(gradients: Gradients, *, factored: bool, with_features: bool = True) -> ArrayRecord:
    """The factors show a client's features, so they travel only if `factored`."""
    if isinstance(gradients, Outer) and factored:
        features = {"columns": gradients._features.columns} if with_features else {}
        return to_record(residuals=gradients._residuals, **features)
    if isinstance(gradients, Repeated):
        return to_record(row=gradients._row, copies=torch.tensor([len(gradients)]))
    return to_record(rows=gradients.dense())


def unpack(record: ArrayRecord, device: torch.device, like: Callable[[], Gradients]) -> Gradients:
    """What the server sent. Features that it left out are those of `like()`."""
    parts = {key: to_tensor(array).to(device) for key, array in record.items()}
    if "columns" in parts:
        return Outer(parts["residuals"], parts["columns"].T)
    if "residuals" in parts:
        return Outer(parts["residuals"], cast(Outer, like())._features)
    return Repeated(parts["row"], int(parts["copies"])) if "row" in parts else Dense(parts["rows"])
