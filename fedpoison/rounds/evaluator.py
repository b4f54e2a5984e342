"""How a rule tries a model on the server's data."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fedpoison.data import Data, Samples
from fedpoison.data.base import EXAMPLES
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
        data, (first, *others) = self.data, self.data.fields
        inputs = torch.rand(count, first.columns.stop, generator=generator)
        if first.token_count:
            inputs = inputs.mul_(first.token_count).floor_().clamp_(max=first.token_count - 1)
        if others:  # such as a mask, which must stay one
            inputs = first.put(data._examples.inputs[torch.arange(count) % EXAMPLES], inputs)
        kind = torch.long if data.integer_labels else None
        labels = torch.zeros(count, *data.label_shape, dtype=kind)
        return replace(self, samples=self.learner.encode(Samples(inputs, labels)))

    def _held(self) -> Samples:
        if self.samples is None:
            raise ConfigError("context.evaluate needs data: give the rule a `server_data` above 0")
        return self.samples
