"""A model that is kept as named arrays, and its changes as flat vectors."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fedpoison.errors import ConfigError

Arrays = Mapping[str, np.ndarray]


class Layers:
    """A change is the model less a client's, over all floating arrays: it points as a gradient."""

    def __init__(self, model: Arrays) -> None:
        self.model = model
        self._real = [key for key, array in model.items() if array.dtype.kind == "f"]
        self.shapes = {key: model[key].shape for key in self._real}
        self._edges = np.cumsum([0, *(model[key].size for key in self._real)])
        self._dtype = np.result_type(np.float32, *{model[key].dtype for key in self._real})
        if not self._edges[-1]:
            raise ConfigError("the model has no floating-point parameter")

    def flat(self) -> Tensor:
        parts = [self.model[key].ravel() for key in self._real]
        return torch.from_numpy(np.concatenate(parts, dtype=self._dtype))

    @np.errstate(all="ignore")
    def changes(self, models: Sequence[Arrays]) -> Tensor:
        rows = np.empty((len(models), self._edges[-1]), self._dtype)
        for row, theirs in zip(rows, models, strict=True):
            for key, part in zip(self._real, np.split(row, self._edges[1:-1]), strict=True):
                np.subtract(self.model[key].ravel(), theirs[key].ravel(), part, dtype=self._dtype)
        return torch.from_numpy(rows)

    def changed(self, change: Tensor) -> dict[str, np.ndarray]:
        return self.named(self.flat() - change)

    @np.errstate(all="ignore")
    def named(self, vector: Tensor) -> dict[str, np.ndarray]:
        """The floating arrays, each in its own shape and dtype."""
        parts = np.split(vector.numpy(), self._edges[1:-1])
        return {
            key: part.reshape(self.model[key].shape).astype(self.model[key].dtype)
            for key, part in zip(self._real, parts, strict=True)
        }
