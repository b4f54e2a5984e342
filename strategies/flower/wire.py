"""Parameters and gradients as Flower records. Each form travels as its factors."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from torch import Tensor

from fedpoison.gradients import Dense, Gradients, Outer, Repeated
from fedpoison.support import trees
from fedpoison.training.reply import Broadcast

Value = TypeVar("Value")
_PART = "part "  # before the name of what goes beside the rows


class Order(NamedTuple):
    """What the server asks of a node, besides its `Broadcast`."""

    run: int
    cohorts: int
    factored: bool
    with_features: bool = True


def write_order(order: Order, broadcast: Broadcast) -> RecordDict:
    """The content of a message that asks a node to train."""
    arrays = to_record(parameters=broadcast.parameters, **named_as_parts(broadcast.told))
    config = ConfigRecord({**order._asdict(), "round": broadcast.round, "void": broadcast.is_void})
    return RecordDict({"arrays": arrays, "config": config})


def read_order(content: RecordDict, device: torch.device) -> tuple[Order, Broadcast]:
    """The other way."""
    config: dict[str, Any] = dict(content.config_records["config"])
    tensors = to_tensors(content.array_records["arrays"], device)
    round, is_void = config.pop("round"), config.pop("void")
    return Order(**config), Broadcast(round, tensors["parameters"], parts_among(tensors), is_void)


def named_as_parts(parts: Mapping[str, Value]) -> dict[str, Value]:
    """Under keys that no form of the rows has."""
    return {_PART + name: part for name, part in parts.items()}


def parts_among(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The other way."""
    return {key.removeprefix(_PART): t for key, t in tensors.items() if key.startswith(_PART)}


def to_record(**tensors: Tensor) -> ArrayRecord:
    """By way of the CPU."""
    return ArrayRecord({key: Array(tensor.cpu().numpy()) for key, tensor in tensors.items()})


def to_tensors(record: ArrayRecord, device: torch.device) -> dict[str, Tensor]:
    """The other way, for a record that the server made."""
    return {key: torch.from_numpy(array.numpy()).to(device) for key, array in record.items()}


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
    parts = to_tensors(record, device)
    if "columns" in parts:
        return Outer(parts["residuals"], parts["columns"].T)
    if "residuals" in parts:
        return Outer(parts["residuals"], cast(Outer, like())._features)
    return Repeated(parts["row"], int(parts["copies"])) if "row" in parts else Dense(parts["rows"])
