"""Models that are linear in fixed features, so that a gradient is `residual ⊗ features`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from fedpoison.data import Data, Samples
from fedpoison.errors import ConfigError
from fedpoison.gradients import Outer
from fedpoison.gradients.forms import unscored
from fedpoison.models.base import (
    PLAIN,
    Layout,
    Learner,
    LocalModel,
    Model,
    Options,
    Outers,
    StackedModels,
    room_for,
)
from fedpoison.models.predictions import Predictions, predicted
from fedpoison.settings import PositiveCount


class LinearModel(Model):
    """Scores are linear in `dim` features: by default the first ones, and all of them.

    Examples:
        >>> from fedpoison.data import Task
        >>> class LeastAbsolute(LinearModel):
        ...     tasks = (Task.REGRESSION,)
        ...     def losses(self, scores, labels):
        ...         return (scores[:, 0] - labels).abs()
        ...     def residuals(self, scores, labels):
        ...         return (scores - labels[:, None]).sign()
    """

    dim: PositiveCount | None = None

    @abstractmethod
    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        """(n, c) scores -> (n,)"""

    @abstractmethod
    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The derivative of each loss by its scores, (n, c)."""

    def ideal_scores(self, means: Tensor) -> Tensor:
        """The best score for a label with each mean. A model that knows it gets an excess risk."""
        raise NotImplementedError

    def start(self, count: int, seed: int) -> Tensor:
        """The untrained parameters."""
        return torch.zeros(count)

    def features(
        self, inputs: Tensor, seed: int, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """What the scores are linear in, from (n, k) inputs."""
        return inputs[:, : self.dim]

    def feature_count(self, data: Data) -> int:
        """How many `features` gives."""
        if self.dim is not None and self.dim > data.width:
            raise ConfigError(
                f"model.dim = {self.dim} is more than the data's {data.width} features"
            )
        return (self.dim or data.width) + self.has_intercept(data)

    def score_count(self, data: Data) -> int:
        """For each input."""
        return data.outputs

    def has_intercept(self, data: Data) -> bool:
        """Whether a last feature of 1 follows the others."""
        return False

    def keeps_inputs(self, data: Data) -> bool:
        is_whole = self.dim in (None, data.width) and not self.has_intercept(data)
        return is_whole and type(self).features is LinearModel.features

    def parameter_count(self, data: Data) -> int:
        return self.score_count(data) * self.feature_count(data)

    def layout(self, data: Data) -> Layout:
        return Layout(
            {"weight": (self.score_count(data), self.feature_count(data))}, {"weight": "weight"}
        )

    def stored_numbers(self, data: Data, dtype: torch.dtype, per_datum_rows: int) -> int:
        copied = 0 if dtype == torch.float32 else data.in_memory
        if data.in_memory * self.feature_count(data) in unscored.ENTRIES:
            copied += data.in_memory  # by row
        return copied * self.feature_count(data) + 16 * per_datum_rows * self.score_count(data)

    def build(
        self,
        data: Data,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        options: Options = PLAIN,
    ) -> Learner:
        return LinearLearner(self, data, seed, dtype, device, options)


class LinearLearner(Learner):
    """A linear model at work. Its gradients stay as residuals and features."""

    def __init__(
        self,
        model: LinearModel,
        data: Data,
        seed: int,
        dtype: torch.dtype,
        device: torch.device,
        options: Options,
    ) -> None:
        super().__init__(model.parameter_count(data), dtype, device, options)
        self.model, self._seed = model, seed
        self.classes, self.classifies = data.classes, data.classes is not None
        self._outputs, self._intercept = model.score_count(data), model.has_intercept(data)

    def initial_parameters(self) -> Tensor:
        return self.model.start(self.dim, self._seed).to(self.device, self.dtype)

    def _features(self, inputs: Tensor) -> Tensor:
        features = self.model.features(inputs, self._seed, self.dtype, self.device)
        return _extended(features.to(self.device, self.dtype), self._intercept)

    def gradients(self, parameters: Tensor, samples: Samples) -> Outer:
        link = vars(type(self.model)).get("_plain_link")  # a subclass may have other residuals
        if link and unscored.suits(samples.features):
            residuals = partial(self._residuals, samples=samples)
            given = samples.features, parameters, samples.labels, residuals
            return unscored.Unscored(*given, logistic=link == "logistic")
        return Outer(self._residuals(parameters, samples), samples.features)

    def mean_gradients(self, parameters: Tensor, samples: Samples, sizes: Sequence[int]) -> Tensor:
        inputs, weights = samples.inputs, parameters.unflatten(-1, (self._outputs, -1))
        if parameters.ndim == 1:
            residuals = self._residuals(parameters, samples)
        else:
            pairs = zip(inputs.split(list(sizes)), weights, strict=True)
            scores = torch.cat([features @ coefficients.T for features, coefficients in pairs])
            residuals = self.model.residuals(scores, samples.labels)
        if len(set(sizes)) == 1:
            groups = (len(sizes), sizes[0])
            sums = residuals.unflatten(0, groups).mT @ inputs.unflatten(0, groups)
            return sums.flatten(1) / sizes[0]
        pairs = zip(residuals.split(list(sizes)), inputs.split(list(sizes)), strict=True)
        return torch.stack([residual.T @ x / len(x) for residual, x in pairs]).flatten(1)

    def predict(self, parameters: Tensor, samples: Samples) -> Predictions:
        def of(part: Samples) -> Predictions:
            scores = self._scores(parameters, part)
            hits = predicted(scores) == part.labels if self.classifies else None
            return Predictions(self.losses(scores, part.labels), hits)

        return Predictions.joined(map(of, samples.chunks()))

    def scores(self, parameters: Tensor, inputs: Tensor) -> Tensor:
        return inputs @ parameters.view(self._outputs, -1).T

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self.model.losses(scores, labels)

    def state_dict(self, parameters: Tensor) -> dict[str, Tensor]:
        return {"weight": parameters.view(self._outputs, -1)}  # as nn.Linear without a bias

    def flat(self, state_dict: Mapping[str, Tensor]) -> Tensor:
        return state_dict["weight"].flatten()

    def local_model(
        self, parameters: Tensor, slot: int, buffers: Tensor | None = None
    ) -> LocalModel:
        return _LocalLinear(self, parameters.view(self._outputs, -1).clone())

    def outers(
        self, parameters: Tensor, inputs: Tensor, loss: Callable[[Tensor], Tensor]
    ) -> Outers:
        scores = self.scores(parameters, inputs).requires_grad_()
        return [(torch.autograd.grad(loss(scores), scores, create_graph=True)[0], inputs)]

    def trains_together(self, batches: Sequence[int]) -> int:
        return room_for(self.dim + max(batches) * self.dim // self._outputs, batches, self.device)

    def stacked_models(self, parameters: Tensor, count: int) -> StackedModels:
        return _StackedLinear(self.model, parameters.view(self._outputs, -1).repeat(count, 1, 1))

    def module(self, parameters: Tensor) -> nn.Module:
        weight = parameters.view(self._outputs, -1)
        return LinearModule(self.model, self._seed, weight, self._intercept).eval()

    def _scores(self, parameters: Tensor, samples: Samples) -> Tensor:
        return samples.features.times(parameters.view(self._outputs, -1).T)

    def _residuals(self, parameters: Tensor, samples: Samples) -> Tensor:
        scores = self._scores(parameters, samples)
        return self.model.residuals(scores, samples.labels).to(dtype=self.dtype)


class _LocalLinear(LocalModel):
    def __init__(self, learner: LinearLearner, weight: Tensor) -> None:
        self._learner, self.parameters = learner, [weight]

    def backward(self, samples: Samples) -> Tensor:
        (weight,), model = self.parameters, self._learner.model
        scores = samples.inputs @ weight.T
        residuals = model.residuals(scores, samples.labels).to(weight.dtype)
        weight.grad = residuals.T @ samples.inputs / len(samples)
        return model.losses(scores, samples.labels).mean()


class _StackedLinear(StackedModels):
    def __init__(self, model: LinearModel, weights: Tensor) -> None:
        self._model, self.parameters = model, [weights]

    def gradients(self, samples: Samples, sizes: np.ndarray) -> list[Tensor]:
        (weights,), inputs = self.parameters, samples.inputs.unflatten(0, (len(sizes), -1))
        residuals = self._model.residuals((inputs @ weights.mT).flatten(0, 1), samples.labels)
        residuals = residuals.to(weights.dtype) * self.shares(sizes, weights)[:, None]
        return [residuals.unflatten(0, inputs.shape[:2]).mT @ inputs]


class LinearModule(nn.Module):
    """A linear model's scores, from the data's own inputs."""

    def __init__(self, model: LinearModel, seed: int, weight: Tensor, intercept: bool) -> None:
        super().__init__()
        self.model, self.seed, self.weight = model, seed, nn.Parameter(weight.clone())
        self.intercept = intercept

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight
        features = self.model.features(inputs.flatten(1), self.seed, weight.dtype, weight.device)
        return _extended(features.to(weight), self.intercept) @ weight.T


def _extended(features: Tensor, intercept: bool) -> Tensor:
    return nn.functional.pad(features, (0, 1), value=1) if intercept else features
