"""The server's step on an aggregate, as an experiment's `optimizer` and `ridge` describe it."""

from typing import Annotated, Any

import torch
from pydantic import BeforeValidator
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import linalg
from fedpoison.settings import NonNegative, Settings, Steps
from fedpoison.training.optimizer import Optimizer
from fedpoison.training.schedules import Constant, Progress


class ServerSettings(Settings):
    """The keywords of a robust strategy that say how it steps. Only a schedule needs `rounds`."""

    optimizer: Annotated[
        Optimizer, BeforeValidator(lambda spec: Optimizer.resolve(spec, ("sgd", 1.0)))
    ]
    ridge: NonNegative
    rounds: Steps | None

    @classmethod
    def label(cls) -> str:
        return "the strategy's"

    def started(self) -> "ServerOptimizer | None":
        """None if the model just moves by the aggregate."""
        optimizer, is_constant = self.optimizer, type(self.optimizer.schedule) is Constant
        if not (is_constant or self.rounds):
            raise ConfigError(f"schedule {optimizer.schedule.title!r} needs the run's `rounds=`")
        is_plain = optimizer.is_plain and optimizer.lr == 1 and is_constant and not self.ridge
        return None if is_plain else ServerOptimizer(self)


class ServerOptimizer:
    """It keeps its state from round to round."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._rate = settings, settings.optimizer.lr
        self._built: Any = None
        self._norms: list[float] = []

    def stepped(self, model: Tensor, aggregate: Tensor, round: int) -> Tensor:
        """The next flat model."""
        settings = self._settings
        if self._built is None:
            self._model = torch.empty_like(model)
            self._built = settings.optimizer.build([self._model])
        direction = aggregate.to(model).add(model, alpha=settings.ridge)
        self._model.copy_(model).grad = direction
        progress = Progress(
            first_rate=settings.optimizer.lr,
            round=min(round, settings.rounds or round),
            rounds=settings.rounds or round,
            last_rate=self._rate,
            earlier_norms=self._norms,
            norm=(norm := linalg.norm(direction)),
        )
        self._rate = self._built.param_groups[0]["lr"] = settings.optimizer.schedule.rate(progress)
        self._norms.append(float(norm))
        self._built.step()
        self._model.grad = None
        return self._model
