"""Inputs that are centred and scaled by the training data."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedpoison.data import Samples
from fedpoison.data.fields import Field
from fedpoison.data.pictures import planes

_IN_CACHE = 1 << 18  # numbers


class Normalization(NamedTuple):
    """For each number of a flat row. One that is to stay as it is has 0 and 1."""

    mean: Tensor
    std: Tensor

    @classmethod
    def of(cls, train: Samples, fields: tuple[Field, ...]) -> "Normalization":
        """An image goes by channel, and a vector by column. Token ids and masks are left alone."""
        mean, variance = _moments(train, fields[-1].columns.stop)
        for place, field in enumerate(fields):
            means, variances = field.of(mean), field.of(variance)
            # Only 0 and 1 give a number between them that much variance.
            is_mask = place and torch.allclose(variances, means * (1 - means), rtol=0, atol=1e-12)
            if is_mask or (field.kind != "float" and len(fields) > 1):
                means.zero_(), variances.fill_(1)
            elif len(field.shape) > 1:
                means, variances = planes(means), planes(variances)
                pixels = list(range(2 if means.ndim > 3 else 1, means.ndim))
                first = means.amin(pixels, keepdim=True)  # so that a constant is its own mean
                centre = first + (means - first).mean(pixels, keepdim=True)
                variances.copy_((variances + (means - centre).square()).mean(pixels, keepdim=True))
                means.copy_(centre)
        return cls(mean[0], variance[0].sqrt().where(variance[0] > 0, 1))

    def to(self, device: torch.device, dtype: torch.dtype) -> "Normalization":
        return Normalization(self.mean.to(device, dtype), self.std.to(device, dtype))

    def applied(self, rows: Tensor) -> Tensor:
        return (rows.to(self.mean) - self.mean).div_(self.std)

    def undone(self, rows: Tensor) -> Tensor:
        return rows * self.std.to(rows) + self.mean.to(rows)

    def built_into(self, module: nn.Module, fields: tuple[Field, ...]) -> nn.Module:
        """The module then takes raw inputs. Its state dict stays as it is."""
        module.register_buffer("input_mean", self.mean.clone(), persistent=False)
        module.register_buffer("input_std", self.std.clone(), persistent=False)
        module.register_forward_pre_hook(_Hook(fields), with_kwargs=True, prepend=True)
        return module


def _moments(train: Samples, width: int) -> tuple[Tensor, Tensor]:
    """Each column's (1, k) mean and variance. NumPy gives the same bits on any count of threads."""
    first, sums = None, np.zeros((2, width))
    for part in train.chunks(max(1, _IN_CACHE // width)):
        rows = part.take(torch.arange(len(part))).inputs.numpy().astype(np.float64)
        first = rows[0].copy() if first is None else first
        rows -= first  # so that a large mean cannot swamp a small variance
        sums += rows.sum(0), np.einsum("ij,ij->j", rows, rows)
    mean, square = torch.from_numpy(sums / len(train))[:, None]
    return mean + torch.from_numpy(first), (square - mean.square()).clamp(min=0)


@dataclass(frozen=True)
class _Hook:
    fields: tuple[Field, ...]

    def __call__(self, module: Any, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if len(given) == 1 and not torch.is_tensor(together := given[0]):
            keyed = together if isinstance(together, Mapping) else dict(enumerate(together))
            changed = {key: self._changed(module, key, value) for key, value in keyed.items()}
            return (changed if keyed is together else tuple(changed.values()),), named
        names = list(inspect.signature(module.forward).parameters)
        places = {name: place for place, name in enumerate(names)}
        own = {field.name for field in self.fields}
        keys = [*(name if name in own else place for name, place in places.items())]
        keys += range(len(keys), len(given))
        by_name = {name: name if name in own else places.get(name) for name in named}
        return (
            tuple(self._changed(module, *pair) for pair in zip(keys, given, strict=False)),
            {name: self._changed(module, by_name[name], value) for name, value in named.items()},
        )

    def _changed(self, module: Any, key: str | int | None, value: Any) -> Any:
        for place, field in enumerate(self.fields):
            if key is not None and key == (field.name if isinstance(key, str) else place):
                if len(self.fields) > 1 and field.kind != "float":
                    return value
                mean, std = module.input_mean[field.columns], module.input_std[field.columns]
                return (
                    Normalization(mean, std)
                    .applied(value.reshape(len(value), -1))
                    .view(value.shape)
                )
        return value
