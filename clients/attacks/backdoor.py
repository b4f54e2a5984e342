from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data, Samples
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients
from fedpoison.models import Model
from fedpoison.settings import Count, Positive, PositiveCount
from fedpoison.strategies import Rule


class Backdoor(Attack):
    """Train on images with a trigger and the label `target_class`, and send `scale` times that.

    The trigger is a white square of `size` pixels in the last corner, on a `share` of the data.
    `attack_success` is the share of triggered test images, of other classes, that get the label.
    Gu et al., 2017, scaled as by Bagdasaryan et al., 2020.
    """

    name = "backdoor"
    same_each_round = True
    knows = Knowledge.OWN_DATA
    target_class: Count = 0
    size: PositiveCount = 3
    share: Annotated[Positive, Field(le=1)] = 0.5
    scale: Positive = 1.0

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        if len(data.shape) < 2 or data.label_shape or self.target_class >= (data.classes or 0):
            raise ConfigError(f"backdoor needs images that have a class {self.target_class}")

    @property
    def data_only(self) -> bool:
        return self.scale == 1

    def data(self, view: View, samples: Samples) -> Samples:
        # Evenly spaced, so that each attacker has its share.
        marks = (torch.arange(len(samples) + 1) * self.share).ceil()
        return self._triggered(samples, marks.diff() > 0, view.shape)

    def gradients(self, view: View) -> Gradients:
        return view.own.scaled(torch.full((view.poisons,), self.scale, device=view.own.device))

    def success_set(self, test: Samples, data: Data) -> Samples:
        others = test.take((test.labels != self.target_class).nonzero()[:, 0])
        return self._triggered(others, torch.ones(len(others), dtype=torch.bool), data.shape)

    def _triggered(self, samples: Samples, which: Tensor, shape: tuple[int, ...]) -> Samples:
        images = samples.inputs.unflatten(1, shape).clone()
        images[which, ..., -self.size :, -self.size :] = 1
        return Samples(images.flatten(1), samples.labels.masked_fill(which, self.target_class))
