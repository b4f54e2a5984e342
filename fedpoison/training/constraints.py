"""Balls around zero that training stays in."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.settings import Component, Positive


class Constraint(Component):
    """`dual` is the order of the norm that measures gradients over this ball."""

    kind = "constraint"
    dual: ClassVar[float]
    radius: Positive = 1.0

    @abstractmethod
    def project(self, point: Tensor) -> Tensor:
        """The ball's nearest point, in float64."""


class L2Ball(Constraint):
    """‖w‖₂ ≤ radius."""

    name = "l2"
    dual = 2

    def project(self, point: Tensor) -> Tensor:
        point = point.double()
        return point * (self.radius / linalg.norm(point).clamp(min=self.radius))


class L1Ball(Constraint):
    """‖w‖₁ ≤ radius, which favours sparse models."""

    name = "l1"
    dual = math.inf

    def project(self, point: Tensor) -> Tensor:
        # Measured from the largest entry, or a poisoned step of 1e30 would absorb the radius.
        sizes = point.double().abs()
        sizes, top = sizes - sizes.max(), sizes.max()
        counts = torch.arange(1, len(point) + 1, device=point.device)
        levels = (sizes.sort(descending=True).values.cumsum(0) - self.radius) / counts
        inside = levels.max() <= -top
        return point.double().where(inside, point.sign() * (sizes - levels.max()).clamp(min=0))
