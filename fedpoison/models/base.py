"""The interface of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from fedpoison.data import Data, Samples, Task
from fedpoison.data.bounds import Bounds
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.models.predictions import Predictions
from fedpoison.settings import Component


class Learner(ABC):
    """A model built for one run. Its parameters are one flat vector, kept by the caller."""

    def __init__(self, dim: int, dtype: torch.dtype, device: torch.device) -> None:
        self.dim, self.dtype, self.device = dim, dtype, device
        self.step = 0  # of local training, for a model that draws random numbers
        # Gives at most so many. A run sets it, since only a run knows which data are held out.
        self.training_data: Callable[[int], Samples] | None = None

    @abstractmethod
    def initial_parameters(self) -> Tensor: ...

    @abstractmethod
    def encode(self, samples: Samples) -> Samples:
        """Raw data as the other methods take them, on the run's device."""

    @abstractmethod
    def gradients(self, parameters: Tensor, samples: Samples) -> Gradients:
        """One row for each datum."""

    @abstractmethod
    def mean_gradients(self, parameters: Tensor, samples: Samples, sizes: Sequence[int]) -> Tensor:
        """One row for each run of consecutive data, of these sizes.

        `parameters` is (d,), or has a row for each run.
        """

    @abstractmethod
    def predict(self, parameters: Tensor, samples: Samples) -> Predictions:
        """For encoded data, as in a test."""

    @abstractmethod
    def scores(self, parameters: Tensor, inputs: Tensor) -> Tensor:
        """(n, c) for encoded inputs, as in a test. Autograd can follow this and `losses`."""

    @abstractmethod
    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        """One for each datum."""

    @abstractmethod
    def state_dict(self, parameters: Tensor) -> dict[str, Tensor]:
        """The model as PyTorch would save it."""

    @abstractmethod
    def flat(self, state_dict: Mapping[str, Tensor]) -> Tensor:
        """The other way: the trained parameters alone, in the dtype that they are given in."""

    def _placed(self, inputs: Tensor, labels: Tensor) -> Samples:
        label_type = self.dtype if labels.is_floating_point() else labels.dtype
        return Samples(inputs.to(self.device, self.dtype), labels.to(self.device, label_type))


class Model(Component):
    """A recipe for a `Learner`."""

    kind = "model"
    group = "models"
    tasks: ClassVar[tuple[Task, ...]]
    default_optimizer: ClassVar[tuple[str, float]] = ("sgd", 0.1)

    def check(self, data: Data) -> None:
        """Raise a ConfigError if the model cannot learn from these data."""
        if data.task not in self.tasks:
            raise ConfigError(
                f"model {self.title!r} needs {' or '.join(self.tasks)}, "
                f"but data {data.title!r} has {data.task}"
            )

    def invert(self, parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
        """For each of (n, d) float64 gradients, a datum within `bounds` that has it, or nearly."""
        raise NotImplementedError

    @property
    def invertible(self) -> bool:
        return type(self).invert is not Model.invert

    @abstractmethod
    def parameter_count(self, data: Data) -> int: ...

    @abstractmethod
    def stored_numbers(self, data: Data, dtype: torch.dtype, per_datum_rows: int) -> int:
        """How many numbers the encoded data and a round's per-datum gradients take."""

    @abstractmethod
    def build(self, data: Data, seed: int, dtype: torch.dtype, device: torch.device) -> Learner: ...
