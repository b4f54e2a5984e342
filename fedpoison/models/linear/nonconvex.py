"""The three models of Foster, Sekhari and Sridharan (2018). Each gradient is G′(wᵀx)·x."""

import math
from typing import Annotated, Literal

import torch
from torch import Tensor

from fedpoison.data import Samples, Task
from fedpoison.data.bounds import Bounds
from fedpoison.data.synthetic.links import LINKS, LinkName
from fedpoison.models.linear import inversion
from fedpoison.models.linear.base import LinearModel
from fedpoison.settings import Positive, Word
from fedpoison.support.streams import numpy_stream

_THRESHOLDS = {"tukey": 4.685, "huber": 1.345}  # 95% efficient under N(0, 1) noise


class GLM(LinearModel):
    """A generalised linear model with the square loss: (link(wᵀx) − y)²."""

    name = "glm"
    tasks = (Task.BINARY,)
    default_optimizer = ("sgd", 2.0)
    link: LinkName = "logistic"

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return LINKS[self.link].misses(scores[:, 0], labels).square()

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        link = LINKS[self.link]
        return 2 * link.misses(scores, labels[:, None]) * link.slope(scores)

    def ideal_scores(self, means: Tensor) -> Tensor:
        return LINKS[self.link].score(means)

    def invert(self, parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
        return inversion.binary(parameters, gradients, bounds, self.residuals)


class RobustRegression(LinearModel):
    """ρ(wᵀx − y), with Tukey's biweight or Huber's loss.

    Both are ½r² for small r. Past `threshold`, Tukey's is flat and Huber's is linear.
    """

    name = "robust-regression"
    tasks = (Task.REGRESSION,)
    default_optimizer = ("sgd", 0.5)
    gradient_floor = -math.inf
    loss: Annotated[Literal["tukey", "huber"], Word] = "tukey"
    threshold: Positive | None = None

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        misses, c = scores[:, 0] - labels, self.threshold or _THRESHOLDS[self.loss]
        held = misses.clamp(-c, c)
        if self.loss == "huber":
            return held * (misses - held / 2)
        share = (held / c).square()  # c²/6·(1 − (1 − share)³), without its cancellation
        return held.square() * (3 - share * (3 - share)) / 6

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        c = self.threshold or _THRESHOLDS[self.loss]
        held = (scores - labels[:, None]).clamp(-c, c)
        return held if self.loss == "huber" else held * (1 - (held / c).square()).square()

    def ideal_scores(self, means: Tensor) -> Tensor:
        return means

    def invert(self, parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
        def residual(misses: Tensor) -> Tensor:
            return self.residuals(misses[:, None], torch.zeros_like(misses))[:, 0]

        c = self.threshold or _THRESHOLDS[self.loss]
        steepest = c if self.loss == "huber" else c / math.sqrt(5)
        return inversion.robust(parameters, gradients, bounds, residual, steepest)


class ReLU(LinearModel):
    """One ReLU: max(0, −y·wᵀx), with labels 0 and 1 read as −1 and 1.

    Zero minimises that loss, so training starts on the unit sphere, and the classification error
    is what counts. At the kink the subgradient is −y·x.
    """

    name = "relu"
    tasks = (Task.BINARY,)

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return (scores[:, 0] * (1 - 2 * labels)).clamp(min=0)

    def residuals(self, scores: Tensor, labels: Tensor) -> Tensor:
        wrong_way = 1 - 2 * labels[:, None]
        return wrong_way * (scores * wrong_way >= 0)

    def start(self, count: int, seed: int) -> Tensor:
        direction = torch.from_numpy(numpy_stream(seed, "model").standard_normal(count))
        return direction / direction.norm()

    def invert(self, parameters: Tensor, gradients: Tensor, bounds: Bounds) -> Samples:
        return inversion.relu(parameters, gradients, bounds, self.residuals)
