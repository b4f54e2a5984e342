"""The interface of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedpoison.data import Arrays, Data, Samples, Task
from fedpoison.data.base import IGNORED
from fedpoison.data.bounds import Bounds
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.models.modules.loss_trial import classes_without, label_values
from fedpoison.models.modules.objective import Loss
from fedpoison.models.normalization import Normalization
from fedpoison.models.predictions import Predictions
from fedpoison.models.weights import Weights
from fedpoison.settings import Component
from fedpoison.support.backends import backend

Buffers = Literal["sent", "frozen", "calibrated"]
Inverse = Callable[[Tensor, Tensor, Bounds], Samples]
Outers = list[tuple[Tensor, Tensor]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What an experiment says of its model, besides which one it is."""

    loss: Loss | None = None
    buffers: Buffers = "calibrated"
    start: Weights | None = None  # for its frozen weights and its buffers
    normalization: Normalization | None = None
    kept: Collection[str] = ()  # by each source, so that this model does not train or send them


PLAIN = Options()


def room_for(numbers: int, batches: Sequence[int], device: torch.device) -> int:
    """How many models of so many numbers to stack: on a CPU, those that stay in its cache."""
    if len(batches) * max(batches) > 2 * sum(batches):  # most of the work would be padding
        return 1
    return backend(device).stacked_numbers // numbers


class Layout(NamedTuple):
    """The shapes in a model's state dict, and each trained entry's first name, as ties share it."""

    shapes: dict[str, tuple[int, ...]]
    trained: dict[str, str]
    of_norms: tuple[str, ...] = ()  # the entries of its normalisation layers

    def without(self, kept: Collection[str]) -> "Layout":
        """With these entries not trained."""
        return self._replace(trained={k: v for k, v in self.trained.items() if v not in kept})

    @property
    def of_a_row(self) -> dict[str, tuple[int, ...]]:
        """The shape of each parameter that is trained, in the order of the flat vector."""
        return {name: self.shapes[name] for name in self.trained.values()}


class LocalModel(ABC):
    """One source's model while it trains, with tensors that a torch optimizer can move."""

    parameters: list[Tensor]

    @abstractmethod
    def backward(self, samples: Samples) -> Tensor:
        """Gives the parameters the gradient of the mean loss, and returns that loss."""

    def buffers(self) -> Tensor | None:
        """Flat, as `Learner.buffers`."""
        return None


class StackedModels(ABC):
    """Many sources' models while they train. Each of `parameters` has a slice for each source."""

    parameters: list[Tensor]

    @abstractmethod
    def gradients(self, samples: Samples, sizes: np.ndarray) -> list[Tensor]:
        """Of each source's mean loss. Its batch of that size is padded to the largest."""

    @staticmethod
    def shares(sizes: np.ndarray, like: Tensor) -> Tensor:
        """Each padded datum's weight in its source's mean."""
        if sizes.min() == sizes.max():
            return like.new_full((int(sizes.sum()),), 1 / sizes[0])
        counted = np.arange(sizes.max()) < sizes[:, None]
        return torch.from_numpy((counted / sizes[:, None]).ravel()).to(like)


class Learner(ABC):
    """A model built for one run. Its parameters are one flat vector, kept by the caller."""

    classifies = False  # whether its predictions have hits
    pools_losses = False  # whether a datum's loss is that of its whole batch
    is_random = False  # whether training draws from a global generator
    classes: int | None = None  # as `Model.classes`
    ignored: tuple[int, ...] = ()  # labels that its loss ignores
    least_batch = 1
    buffers: Tensor | None = None  # if they are sent: the global ones, flat, which a server updates

    def __init__(
        self, dim: int, dtype: torch.dtype, device: torch.device, options: Options
    ) -> None:
        self.dim, self.dtype, self.device = dim, dtype, device
        self.normalization = options.normalization and options.normalization.to(device, dtype)
        self.step = 0  # of local training, for a model that draws random numbers
        # Gives at most so many. A run sets it, since only a run knows which data are held out.
        self.training_data: Callable[[int], Samples] | None = None

    @abstractmethod
    def initial_parameters(self) -> Tensor: ...

    def features(self, inputs: Tensor) -> Tensor:
        """Raw inputs as the model takes them, on the run's device. Autograd can follow this."""
        return self._features(self.normalization.applied(inputs) if self.normalization else inputs)

    @abstractmethod
    def _features(self, inputs: Tensor) -> Tensor: ...

    def encode(self, samples: Samples) -> Samples:
        """Raw data as the other methods take them."""
        return Samples(self.features(samples.inputs), self.placed(samples.labels))

    def placed(self, labels: Tensor) -> Tensor:
        return labels.to(self.device, self.dtype if labels.is_floating_point() else labels.dtype)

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

    @abstractmethod
    def local_model(
        self, parameters: Tensor, slot: int, buffers: Tensor | None = None
    ) -> LocalModel:
        """At these parameters, and any flat buffers. A slot's model may be one object each time."""

    @abstractmethod
    def module(self, parameters: Tensor) -> nn.Module:
        """In eval mode, with the buffers of a test."""

    def steady_outputs(self, parameters: Tensor, inputs: Tensor) -> Any:
        """What `losses` takes: as in training, but with no dropout. Autograd can follow this."""
        return self.scores(parameters, inputs)

    def outers(
        self, parameters: Tensor, inputs: Tensor, loss: Callable[[Tensor], Tensor]
    ) -> Outers | None:
        """Each datum's gradient of a summed loss, as factors that autograd can follow, if any."""
        return None

    def trains_together(self, batches: Sequence[int]) -> int:
        """How many sources, with first batches of these sizes, do best as `stacked_models`."""
        return 1

    def stacked_models(self, parameters: Tensor, count: int) -> StackedModels:
        """All at these parameters."""
        raise NotImplementedError

    def tested_buffers(self) -> dict[str, Tensor]:
        """By name, as they were in the last test."""
        return {}

    def buffers_in_a_test(self, parameters: Tensor) -> dict[str, Tensor]:
        """By name, as a test of these parameters would have them."""
        return {}

    def flat_buffers(self, state_dict: Mapping[str, Tensor]) -> Tensor | None:
        """A state dict's buffers as they are sent, if they are."""
        return None


class Model(Component):
    """A recipe for a `Learner`.

    For a model of your own, pass a torch module, or subclass `Network` or `LinearModel`.

    Examples:
        >>> Model.resolve("mlp(width=8)").parameter_count(Data.resolve("mnist"))
        6370
    """

    kind = "model"
    group = "models"
    tasks: ClassVar[tuple[Task, ...]]
    takes_many_labels: ClassVar[bool] = False
    takes_many_inputs: ClassVar[bool] = False
    default_optimizer: ClassVar[tuple[str, float]] = ("sgd", 0.1)
    # A datum can have the gradient g exactly if αᵀg is at least this. None if that is not so.
    gradient_floor: ClassVar[float | None] = None

    def check(self, data: Data) -> None:
        """Raise a ConfigError if the model cannot learn from these data."""
        if data.task not in self.tasks:
            raise ConfigError(
                f"model {self.title!r} needs {' or '.join(self.tasks)}, "
                f"but data {data.title!r} has {data.task}"
            )
        if data.label_shape and not self.takes_many_labels:
            raise ConfigError(
                f"model {self.title!r} predicts one label, but each datum of {data.title!r} has "
                f"labels of shape {data.label_shape}: use char-lstm, or a module of your own"
            )
        if len(data.fields) > 1 and not self.takes_many_inputs:
            raise ConfigError(
                f"model {self.title!r} takes one input, but each datum of {data.title!r} has "
                f"{len(data.fields)}: join them, or use a module of your own"
            )

    def size_setting(self) -> tuple[str, int] | None:
        """The key that says how large the model is, `width` or `dim`, and its value."""
        sizes = ((key, getattr(self, key)) for key in ("width", "dim") if key in dict(self))
        return next(((key, size) for key, size in sizes if isinstance(size, int)), None)

    def own_outputs(self, data: Data) -> Any:
        """For a few data, if the model has a size of its own and is not made to fit the labels."""
        return None

    def check_options(self, data: Data, loss: Loss | None, buffers: Buffers | None) -> None:
        """Raise a ConfigError unless it can take these, which are None if they were not given."""
        if loss is not None:
            raise ConfigError(
                f"`loss` is for networks. For model {self.title!r}, subclass LinearModel instead"
            )

    def check_labels(self, data: Data, loss: Loss | None) -> None:
        """Raise a ConfigError for a label below 0, unless it is ignored."""
        if data.task != Task.CLASSES or not isinstance(data, Arrays):
            return
        negative = {label for label in label_values(data) if label < 0}
        if data.label_shape:
            negative.discard(IGNORED)
        if negative and (strange := negative - set(self.ignored_labels(data, loss))):
            raise ConfigError(
                f"integer labels are classes, from 0, but data {data.title!r} have {min(strange)}. "
                "For a regression, give floats. To leave a label out, give a `loss` that ignores it"
            )

    def ignored_labels(self, data: Data, loss: Loss | None) -> tuple[int, ...]:
        """Those of the data's that the loss leaves out."""
        return ()

    def check_buffers(self, data: Data, options: Options) -> None:
        """Raise a ConfigError if training in this way would leave a buffer out of date."""

    def classes(self, data: Data, loss: Loss | None) -> int | None:
        """The data's, without labels at the top that only stand for "ignore this"."""
        return classes_without(self.ignored_labels(data, loss), data)

    def takes_integers(self, data: Data) -> bool:
        """Whether its inputs are token ids, which must not become floats."""
        return False

    def keeps_inputs(self, data: Data) -> bool:
        """Whether its features are the inputs themselves, so that they can be augmented."""
        return True

    def differentiates_inputs(self, data: Data, loss: Loss | None = None) -> bool:
        """Whether its gradient has a derivative in its inputs, by which to optimise poisons."""
        return True

    def least_batch(self, data: Data, options: Options) -> int:
        """The fewest data that it can train on at once."""
        return 1

    def has_trained_statistics(self, data: Data, start: Weights | None) -> bool:
        """Whether its BatchNorm layers come with statistics."""
        return False

    @abstractmethod
    def layout(self, data: Data) -> Layout:
        """The names and shapes of its state dict."""

    def invert(self, parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
        """For each of (n, d) float64 gradients, a datum within `bounds` that has it, or nearly."""
        raise NotImplementedError

    @property
    def invertible(self) -> bool:
        """Whether its class has written `invert`."""
        return type(self).invert is not Model.invert

    def closed_form(self, data: Data) -> Inverse | None:
        """`invert`, if it has that. One that depends on the data's shape is given here instead."""
        return self.invert if self.invertible else None

    @abstractmethod
    def parameter_count(self, data: Data) -> int:
        """Of those that are trained: the length of a row."""

    @abstractmethod
    def stored_numbers(self, data: Data, dtype: torch.dtype, per_datum_rows: int) -> int:
        """How many numbers the encoded data and a round's per-datum gradients take."""

    @abstractmethod
    def build(
        self,
        data: Data,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        options: Options = PLAIN,
    ) -> Learner:
        """The model for one run."""
