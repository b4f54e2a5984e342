"""How a rule tries a model on the server's data."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedpoison.data import Data, Samples
from fedpoison.errors import ConfigError
from fedpoison.models.base import Learner
from fedpoison.strategies.context import Evaluated


@dataclass(frozen=True)
class ServerEvaluator:
    """`samples` are encoded. They are None if the rule has not asked for any."""

    learner: Learner
    data: Data
    samples: Samples | None

    @torch.no_grad()
    def __call__(self, parameters: Tensor) -> Evaluated:
        learner, samples = self.learner, self._held()
        outputs = learner.scores(parameters.to(learner.dtype), samples.inputs)
        return Evaluated(learner.losses(outputs, samples.labels).mean(dtype=torch.float64), outputs)

    def on_batch(self, count: int, generator: torch.Generator) -> "ServerEvaluator":
        held = self._held()
        places = torch.randperm(len(held), generator=generator)[:count]
        return replace(self, samples=held.take(places))

    def on_noise(self, count: int, generator: torch.Generator) -> "ServerEvaluator":
        data = self.data
        inputs = torch.rand(count, data.width, generator=generator)
        if data.token_count:
            inputs = inputs.mul_(data.token_count).floor_().clamp_(max=data.token_count - 1)
        kind = torch.long if data.integer_labels else None
        labels = torch.zeros(count, *data.label_shape, dtype=kind)
        return replace(self, samples=self.learner.encode(Samples(inputs, labels)))

    def _held(self) -> Samples:
        if self.samples is None:
            raise ConfigError("context.evaluate needs data: give the rule a `server_data` above 0")
        return self.samples
