"""The rounds to come, simulated on the attackers' data, as a function that autograd can follow."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from fedpoison.clients.view import View
from fedpoison.data import Samples
from fedpoison.models.base import Learner
from fedpoison.training.optimizer import Optimizer

MOST_LOCAL_STEPS = 10  # that are simulated of a round
_NUDGE = 0.01  # of the model's length


class _Gradient(torch.autograd.Function):
    """A batch's gradient. Its own derivative is a difference of two gradients.

    So any model can be followed, even one with no second derivative, and no activations are kept.
    """

    @staticmethod
    def forward(memory: Any, model: Tensor, learner: Learner, batch: Samples) -> Tensor:
        def at(model: Tensor) -> Tensor:
            return learner.mean_gradients(model, batch, [len(batch)])[0]

        gradient = at(model.detach())
        memory.at, memory.model, memory.gradient = at, model.detach(), gradient.clone()
        return gradient

    @staticmethod
    def backward(memory: Any, along: Tensor) -> tuple[Tensor, None, None]:
        share = (along.norm() / (_NUDGE * memory.model.norm().clamp(min=1))).clamp(min=1e-30)
        return share * (memory.at(memory.model + along / share) - memory.gradient), None, None


@dataclass(frozen=True)
class _Stepper:
    """An optimizer as SGD with momentum. An adaptive one has a rate for each coordinate."""

    momentum: float
    intake: float  # the share of a gradient that joins the velocity
    decay: float
    factors: Tensor | float

    @classmethod
    def of(cls, optimizer: Optimizer, squares: Tensor) -> "_Stepper":
        """`squares` are those of its recent gradients, on average."""
        options, decay = optimizer.options, optimizer.options.get("weight_decay", 0)
        if optimizer.name in ("sgd", "asgd") or optimizer.own:
            return cls(options.get("momentum", 0), 1 - options.get("dampening", 0), decay, 1.0)
        floor = 1e-3 * squares.mean().sqrt() + options.get("eps", 1e-8)
        factors = 1 / (squares.sqrt() + floor)
        if "adam" not in optimizer.name:
            return cls(options.get("momentum", 0), 1, decay, factors)
        momentum = options.get("betas", (0.9,))[0]
        return cls(momentum, 1 - momentum, decay, factors)

    def step(
        self, model: Tensor, velocity: Tensor, gradient: Tensor, rate: float
    ) -> tuple[Tensor, Tensor]:
        gradient = gradient.add(model, alpha=self.decay) if self.decay else gradient
        if self.momentum:
            gradient = velocity = (self.momentum * velocity).add(gradient, alpha=self.intake)
        return model - rate * self.factors * gradient, velocity


@dataclass(frozen=True)
class Rollout:
    """From the round of `view` on. The honest send their `mean` now, and train on `batches` later.

    `aggregates` and `squares` are running means of what the server has stepped on.
    """

    view: View
    batches: list[Samples]  # encoded
    mean: Tensor
    aggregates: Tensor
    squares: Tensor

    def model_after(self, bias: Tensor, attacked: int, rounds: int) -> Tensor:
        """After so many `rounds`, in the first `attacked` of which `bias` joins the aggregate."""
        view, training, batches = self.view, self.view.training, cycle(self.batches)
        view.learner.step = view.round  # so that dropout does not depend on who trained last
        server = _Stepper.of(training.optimizer, self.squares)
        model, sent = view.parameters, self.mean
        velocity = self.aggregates * (server.intake / (1 - min(server.momentum, 0.99)))
        for ahead in range(rounds):
            if ahead:
                sent = self._row(model, batches).lerp(sent, training.momentum)
            rate = training.server_rate(min(view.round + ahead, training.rounds))
            aggregate = sent + bias if ahead < attacked else sent
            model, velocity = server.step(model, velocity, aggregate, rate)
        return model

    def _row(self, start: Tensor, batches: Iterator[Samples]) -> Tensor:
        view, training = self.view, self.view.training
        gradient = _Gradient.apply(start, view.learner, next(batches))
        if training.local is None and training.local_steps == 1:
            return gradient
        optimizer = training.local and training.local.optimizer
        squares = gradient.detach().square()
        source = _Stepper.of(optimizer, squares) if optimizer else _Stepper(0, 1, 0, 1.0)
        model, velocity = start, torch.zeros_like(start)
        for step in range(min(training.local_steps, MOST_LOCAL_STEPS)):
            gradient = _Gradient.apply(model, view.learner, next(batches)) if step else gradient
            model, velocity = source.step(model, velocity, gradient, view.local_rate)
        return (start - model) / view.rate
