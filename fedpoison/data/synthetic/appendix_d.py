import math
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

from fedpoison.data.base import Data, Dataset, Samples, Task
from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount


class AppendixD(Data):
    """The worst case for a ReLU: the rows of B = (11ᵀ − I)/√d, each repeated, all with label 0.

    B is invertible, so some unit vector switches on any chosen set of its rows.
    Foster, Sekhari and Sridharan, 2018, Theorem 5.
    """

    name = "appendix-d"
    size: PositiveCount = 729
    dim: PositiveCount = 27

    @model_validator(mode="after")
    def _equal_repeats(self) -> Self:
        if self.dim < 2 or self.size % self.dim:
            raise ConfigError(
                "data 'appendix-d' needs a dim of at least 2 and a size that is a multiple of it, "
                f"not dim = {self.dim} and size = {self.size}"
            )
        return self

    @property
    def task(self) -> Task:
        return Task.BINARY

    @property
    def count(self) -> int:
        return self.size

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.dim,)

    def load(self, seed: int) -> Dataset:
        rows = (1 - torch.eye(self.dim)) / math.sqrt(self.dim)
        inputs = rows.repeat_interleave(self.size // self.dim, dim=0)
        return Dataset(Samples(inputs, torch.zeros(self.size, dtype=torch.float64)))

    def switching_on(self, chosen: Tensor) -> Tensor:
        """The unit vector along B⁻¹·σ, where σ is 1 for the `chosen` rows and −1 for the rest."""
        signs = 2 * chosen.double() - 1
        return torch.nn.functional.normalize(signs.sum() / (self.dim - 1) - signs, dim=0)
