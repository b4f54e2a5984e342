"""Parameters and gradients as Flower records. Each form travels as its factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from torch import Tensor

from fedpoison import trees
from fedpoison.gradients import Dense, Features, Gradients, Outer, Repeated


@dataclass(frozen=True, kw_only=True)
class Order:
    """What the server asks of a node in one round."""

    parameters: Tensor
    run: int
    round: int
    cohorts: int
    with_features: bool = True

    def write(self) -> RecordDict:
        config = {key: value for key, value in vars(self).items() if key != "parameters"}
        arrays = to_record(parameters=self.parameters)
        return RecordDict({"arrays": arrays, "config": ConfigRecord(config)})

    @classmethod
    def read(cls, content: RecordDict) -> "Order":
        config: dict[str, Any] = dict(content.config_records["config"])
        return cls(parameters=to_tensor(content.array_records["arrays"]["parameters"]), **config)


def to_record(**tensors: Tensor) -> ArrayRecord:
    return ArrayRecord({key: Array(tensor.cpu().numpy()) for key, tensor in tensors.items()})


def to_tensor(array: Array) -> Tensor:
    return torch.from_numpy(array.numpy())


def pack_tree(tree: Any) -> ArrayRecord:
    return ArrayRecord({key: Array(array) for key, array in trees.flatten(tree).items()})


def unpack_tree(record: ArrayRecord, device: torch.device) -> Any:
    return trees.unflatten({key: array.numpy() for key, array in record.items()}, device)


def pack(gradients: Gradients, *, with_features: bool = True) -> ArrayRecord:
    if isinstance(gradients, Outer):
        features = {"columns": gradients._features.columns} if with_features else {}
        return to_record(residuals=gradients._residuals, **features)
    if isinstance(gradients, Repeated):
        return to_record(row=gradients._row, copies=torch.tensor([len(gradients)]))
    return to_record(rows=gradients.dense())


def unpack(
    records: Sequence[ArrayRecord], device: torch.device, features: Features | None = None
) -> Gradients:
    """Records of one form as one block. `features` stands in for those that were left out."""

    def joined(key: str, dim: int = 0) -> Tensor:
        return torch.cat([to_tensor(record[key]) for record in records], dim).to(device)

    if "residuals" in records[0]:
        return Outer(joined("residuals"), features or Features(joined("columns", 1).T))
    if "row" in records[0]:
        return Repeated(joined("row"), int(joined("copies")))
    return Dense(joined("rows"))


def features_of(gradients: Gradients) -> Features | None:
    return gradients._features if isinstance(gradients, Outer) else None
