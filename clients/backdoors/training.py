"""The second part of a backdoor: how the attackers train, so that their rows last or pass."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedpoison.clients.view import View
from fedpoison.settings import Component, Positive, PositiveCount

_BATCH = 128


class Training(Component):
    """Subclass it and write either method. Both take a row for each attacker.

    Examples:
        >>> class SignsOnly(Training):
        ...     def local_gradients(self, view, parameters, gradients):
        ...         return 0.01 * gradients.sign()
    """

    kind = "training"
    group = "trainings"

    def local_gradients(self, view: View, parameters: Tensor, gradients: Tensor) -> Tensor:
        """What to follow in a local step."""
        return gradients

    def local_parameters(self, view: View, parameters: Tensor) -> Tensor:
        """Where to go on from after it."""
        return parameters


class Constrained(Training):
    """Minimise `alpha` times the loss, plus 1 − `alpha` times the distance to the global model.

    Bagdasaryan et al., 2020.
    """

    name = "constrained"
    alpha: Annotated[Positive, Field(le=1)] = 0.7

    def local_gradients(self, view: View, parameters: Tensor, gradients: Tensor) -> Tensor:
        drift = parameters - view.parameters
        lengths = drift.norm(dim=1, keepdim=True)
        return torch.lerp(drift / lengths.where(lengths > 0, 1), gradients, self.alpha)


class PGD(Training):
    """After each step, go back to within `radius` of the global model. Wang et al., 2020."""

    name = "pgd"
    radius: Positive = 2.0

    def local_parameters(self, view: View, parameters: Tensor) -> Tensor:
        drift = parameters - view.parameters
        excess = 1 - self.radius / drift.norm(dim=1, keepdim=True).clamp(min=self.radius)
        return parameters - excess * drift


class Masked(Training):
    """Neurotoxin: leave alone the `share` of coordinates that honest training moves most.

    They are the largest of the global model's gradient, on `data` of the attackers' clean data.
    Zhang et al., 2022.
    """

    name = "masked"
    share: Annotated[Positive, Field(lt=1)] = 0.05
    data: PositiveCount = 1024

    def local_gradients(self, view: View, parameters: Tensor, gradients: Tensor) -> Tensor:
        if (key := repr(self)) not in view.scratch:
            view.scratch[key] = self._busiest(view)
        return gradients.index_fill(1, view.scratch[key], 0)

    @torch.enable_grad()
    def _busiest(self, view: View) -> Tensor:
        model = view.parameters.clone().requires_grad_()
        for batch in view.own_data(self.data).chunks(_BATCH):
            (len(batch) * view.loss(model, batch.inputs, batch.labels)).backward()
        assert model.grad is not None
        return model.grad.abs().topk(round(self.share * len(model)), sorted=False).indices
