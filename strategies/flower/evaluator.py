"""A user's function of a model's arrays, as a rule's `context.evaluate`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from flwr.app import Array, ArrayRecord
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.strategies.context import Evaluated
from fedpoison.strategies.flower.layers import Layers

Evaluate = Callable[[ArrayRecord], Any]


@dataclass(frozen=True)
class UsersEvaluator:
    """The function chooses its own data, so it is the same on a batch and on noise."""

    evaluate: Evaluate
    layers: Layers

    def __call__(self, parameters: Tensor) -> Evaluated:
        model = {**self.layers.model, **self.layers.named(parameters)}
        answer = self.evaluate(ArrayRecord({key: Array(array) for key, array in model.items()}))
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise ConfigError(f"evaluate gave {type(answer).__name__}, not (loss, outputs)")
        loss, outputs = (torch.as_tensor(part).detach().cpu() for part in answer)
        return Evaluated(loss.double(), outputs)

    def on_batch(self, count: int, generator: torch.Generator) -> "UsersEvaluator":
        return self

    on_noise = on_batch
