"""Local training as in FedAvg: each source runs an optimizer of its own, and sends an update."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.local_data import Batch, LocalData, PerSource
from fedpoison.gradients import Dense, linalg
from fedpoison.models.base import LocalModel
from fedpoison.support.streams import seeded
from fedpoison.training.local import Local
from fedpoison.training.reply import Reply
from fedpoison.training.schedules import Progress
from fedpoison.training.trainer import HONEST, Tampering, Trainer


@dataclass(frozen=True)
class UpdateTrainer(Trainer):
    """A row is the global model less the source's own, which points as a gradient does."""

    local: Local
    rounds: int
    seed: int

    def train(
        self,
        parameters: Tensor,
        round: int,
        data: LocalData,
        present: np.ndarray | None = None,
        tampering: Tampering = HONEST,
    ) -> Reply:
        assert isinstance(data, PerSource)
        sources = np.arange(len(data.sizes)) if present is None else present
        rows, buffers = linalg.empty(parameters, len(sources), len(parameters)), []
        # An attack sees all its attackers' batches and gradients at once, so they go in step.
        for places in np.arange(len(sources)).reshape((-1, 1) if tampering is HONEST else (1, -1)):
            models = self.learner.local_models(parameters, len(places))
            with self._randomness(round, data.stream(int(sources[places[0]]))):
                batches = self._batches(round, data, sources[places])
                self._descend(models, parameters, self.rate(round), batches, tampering)
            for place, model in zip(places, models, strict=True):
                torch.sub(parameters, _flat(model.parameters), out=rows[place])
                buffers.append(model.buffers())
        sent = [own for own in buffers if own is not None]
        return Reply(Dense(rows), buffers=torch.stack(sent) if sent else None)

    def rate(self, round: int) -> float:
        optimizer = self.local.optimizer
        progress = Progress(first_rate=optimizer.lr, round=round, rounds=self.rounds)
        return optimizer.schedule.rate(progress)

    def row_of(self, update: Tensor) -> Tensor:
        return update

    def _randomness(self, round: int, stream: tuple[str, int]) -> AbstractContextManager[object]:
        if not self.learner.is_random:
            return nullcontext()
        return seeded(self.seed, *stream, round, device=self.learner.device)

    def _batches(self, round: int, data: PerSource, sources: np.ndarray) -> Iterator[Batch]:
        count = self.local.steps or self.local.epochs or 1
        for number in range((round - 1) * count + 1, round * count + 1):
            if self.local.steps:
                yield data.at(number, sources)
            else:
                yield from data.epoch(number, sources, self.learner.least_batch)

    def _descend(
        self,
        models: Sequence[LocalModel],
        start: Tensor,
        rate: float,
        batches: Iterator[Batch],
        tampering: Tampering,
    ) -> None:
        optimizers = [self.local.optimizer.build(model.parameters, rate) for model in models]
        for batch in batches:
            samples = tampering.data(batch.samples) if tampering.data else batch.samples
            shares = samples.chunks(len(samples) // len(models)) if models[1:] else [samples]
            closures = [
                partial(self._gradient, model, start, share)
                for model, share in zip(models, shares, strict=True)
            ]
            if not tampering.gradients:
                for optimizer, closure in zip(optimizers, closures, strict=True):
                    optimizer.step(closure)  # type: ignore[arg-type]
                continue
            for closure in closures:
                closure()
            places = torch.stack([_flat(model.parameters) for model in models])
            slopes = torch.stack([_flat(_gradients(model)) for model in models])
            followed = tampering.gradients(places, slopes)
            for model, optimizer, row in zip(models, optimizers, followed, strict=True):
                for parameter, part in zip(model.parameters, _parts(row, model), strict=True):
                    parameter.grad = part
                optimizer.step()

    def _gradient(self, model: LocalModel, start: Tensor, samples: Samples) -> Tensor:
        """Of the loss plus μ/2·‖w − start‖², and then clipped."""
        loss, mu = model.backward(samples), self.local.proximal
        if mu:
            parts = zip(model.parameters, _gradients(model), _parts(start, model), strict=True)
            for parameter, gradient, anchor in parts:
                drift = parameter.detach() - anchor
                parameter.grad = gradient.add(drift, alpha=mu)
                loss = loss + mu / 2 * drift.square().sum()
        if self.local.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters, self.local.clip)
        return loss


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _parts(vector: Tensor, model: LocalModel) -> list[Tensor]:
    parts = vector.split([parameter.numel() for parameter in model.parameters])
    return [part.view_as(own) for part, own in zip(parts, model.parameters, strict=True)]


def _gradients(model: LocalModel) -> list[Tensor]:
    return [torch.zeros_like(p) if p.grad is None else p.grad.to_dense() for p in model.parameters]
