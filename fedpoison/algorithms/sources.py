"""The sources of one client in one round, as an algorithm sees them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.local_data import Batch, PerDatum
from fedpoison.errors import ClientError, brief
from fedpoison.gradients import Gradients
from fedpoison.gradients.forms.dense import rows_of
from fedpoison.models.predictions import Predictions
from fedpoison.population.plan import Senders
from fedpoison.support.streams import torch_stream
from fedpoison.training.memory import Memory
from fedpoison.training.personal import Own, PersonalModels
from fedpoison.training.reply import BUFFERS, Broadcast
from fedpoison.training.trainer import Job, Trainer

NO_DATA = PerDatum(Samples(torch.empty(0), torch.empty(0)))


class Sources:
    """Some n of those that take part. They train side by side, so each tensor has a row for each.

    Which sources are together depends on the engine, so treat each row by itself.

    Examples:
        >>> def train(self, sources):  # of an Algorithm: each averages its last two updates
        ...     last, updates = sources.recall("update"), sources.train()
        ...     sources.remember("update", updates)
        ...     return {"update": (last + updates) / 2}
    """

    def __init__(
        self,
        senders: Senders,
        broadcast: Broadcast,
        job: Job,
        trainer: Trainer,
        memory: Memory,
        seed: int,
        personal: PersonalModels | None,
    ) -> None:
        self._personal = personal
        self._kept: Own | None = None  # their own layers, as their last training left them
        self._senders, self._broadcast, self._job = senders, broadcast, job
        self._trainer, self._memory, self._seed = trainer, memory, seed
        self._trained: dict[str, Tensor] = {}  # what their last training gave beside the rows
        self._batches: list[Batch] | None = None  # as an attack left them, if they are noted

    def __len__(self) -> int:
        """How many they are."""
        return len(self._senders)

    @property
    def round(self) -> int:
        """From 1."""
        return self._broadcast.round

    @cached_property
    def parameters(self) -> Tensor:
        """(d,), a copy of the global model."""
        return self._broadcast.parameters.clone()

    @cached_property
    def told(self) -> Mapping[str, Tensor]:
        """A copy of what the algorithm's `broadcast` gave."""
        return {name: value.clone() for name, value in self._broadcast.told.items()}

    @property
    def sizes(self) -> Tensor:
        """(n,): how many data each holds."""
        return self._senders.sizes.to(self._job.parameters, copy=True)

    @property
    def steps(self) -> Tensor:
        """(n,): how many local steps each takes in `train`."""
        return self._trainer.step_counts(self._senders.sizes).to(self._job.parameters)

    @property
    def rate(self) -> float:
        """Of a local step in this round."""
        return self._trainer.rate(self.round)

    @cached_property
    def generators(self) -> list[torch.Generator]:
        """A CPU generator for each, seeded anew for each round."""
        numbers = self._senders.numbers.tolist()
        return [torch_stream(self._seed, "algorithm", self.round, number) for number in numbers]

    @property
    def own(self) -> Tensor:
        """(n, d), a copy of their own models, if the algorithm has `personalise`."""
        if not (self._personal and self._personal.are_whole):
            raise ClientError("sources have models of their own only with `personalise`")
        return self._recalled.parameters.clone()

    def train(
        self,
        *,
        start: Tensor | None = None,
        correction: Tensor | None = None,
        proximal: float | None = None,
    ) -> Tensor:
        """Each trains on its own data, by the experiment's recipe.

        Args:
            start: (n, d) or (d,), the model that each starts from. By default the global one.
            correction: (n, d) or (d,), which each adds to its gradient in every step.
            proximal: the pull toward the global model, in place of the recipe's.

        Returns:
            (n, d): each one's start less its trained model, or under `FedSGD` its gradient.
        """
        start, correction = self._for_each("start", start), self._for_each("correction", correction)
        job = self._job._replace(start=start, correction=correction, proximal=proximal)
        return rows_of(self._rows(job))

    def rows(self) -> Gradients:
        """As `train`, in a form that need not be written out."""
        return self._rows(self._job)

    def recall(self, name: str, first: Tensor | float | None = None) -> Tensor:
        """What each was last given by `remember`.

        Args:
            name: what it was kept under.
            first: the value of a source that has kept nothing. By default d zeros.

        Returns:
            (n, …), a copy.
        """
        parameters = self._job.parameters
        if not isinstance(first, Tensor):
            first = torch.zeros_like(parameters) if first is None else parameters.new_tensor(first)
        return self._memory.recall(f"algorithm's {name}", self._senders.numbers, first).clone()

    def remember(self, name: str, values: Tensor) -> None:
        """Each keeps its row until it next takes part. The server never sees it.

        Nothing is kept from a round in which too few take part for a step.

        Args:
            name: what to keep it under.
            values: (n, …).
        """
        if not isinstance(values, Tensor) or values.shape[:1] != (len(self),):
            raise ClientError(f"`remember` needs {len(self)} rows, not {described(values)}")
        if not self._broadcast.is_void:
            self._memory.keep(f"algorithm's {name}", self._senders.numbers, values.detach().clone())

    def _rows(self, job: Job) -> Gradients:
        if job.data is NO_DATA:
            raise ClientError("`derive` cannot train: attackers may hold no data")
        noted, tampering = self._batches, job.tampering
        if noted is not None and tampering.data:  # an attack must not be asked for them twice

            def noting(batch: Batch) -> Samples:
                noted.append(replace(batch, samples=tampering.samples(batch)))
                return noted[-1].samples

            job = job._replace(tampering=replace(tampering, data=noting))
        if self._personal and not self._personal.are_whole:
            rows, self._trained, self._kept = self._personal.trained(
                self._trainer, job, self._recalled
            )
        else:
            rows, self._trained = self._trainer.train(job)
        return rows

    @cached_property
    def _recalled(self) -> Own:
        assert self._personal is not None
        return self._personal.recall(self._memory, self._senders.numbers)

    def _keep(self, own: Own | None) -> None:
        if self._personal and own and not self._broadcast.is_void:
            self._personal.keep(self._memory, self._senders.numbers, own)

    def _personalised(self, personalise: Callable[["Sources"], Any]) -> None:
        """Whatever they train in this has their own buffers, which it updates."""
        buffers = self._recalled.buffers
        self._job, self._trained, self._batches = self._job._replace(buffers=buffers), {}, None
        if (models := self._for_each("personalise", personalise(self))) is None:
            raise ClientError("`personalise` must return the sources' own models")
        self._keep(Own(models.contiguous(), self._trained.get(BUFFERS, buffers)))

    def _predictions(self, batch: Batch) -> Iterator[Predictions]:
        """Of the model that they were sent, with any layers of their own."""
        personal, learner, parameters = self._personal, self._trainer.learner, self._job.parameters
        if not personal or personal.are_whole:
            parts = batch.by_participant() if learner.pools_losses else [batch.samples]
            yield from (learner.predict(parameters, part) for part in parts)
            return
        for place, part in zip(self._places(batch.sources), batch.by_participant(), strict=True):
            with personal.testing(self._recalled.at(place), parameters) as model:
                yield personal.learner.predict(model, part)

    def _places(self, sources: Any) -> Any:
        """Among those that take part."""
        present = self._job.present
        return sources if present is None else np.searchsorted(present, sources)

    def _losses(self) -> Tensor:
        """(n,): the global model's mean loss on each one's batches of the round."""
        job, totals = self._job, np.zeros((2, len(self)))
        batches = self._batches or (
            replace(batch, samples=job.tampering.samples(batch))
            for batch in self._trainer.batches(job)
        )
        for batch in batches:
            predicted = Predictions.joined(self._predictions(batch))
            losses, owners = predicted.losses.cpu().numpy(), batch.owners().numpy()
            owners = owners if batch.sizes is None else self._places(owners)
            if predicted.counts is not None:  # a datum whose labels are all ignored has no loss
                labelled = predicted.counts.cpu().numpy() > 0
                losses, owners = losses[labelled], owners[labelled]
            totals += [np.bincount(owners, weights, len(self)) for weights in (losses, None)]
        sums, counts = torch.from_numpy(totals).to(job.parameters.device)
        return sums / counts

    def _for_each(self, name: str, given: Tensor | None) -> Tensor | None:
        shape = len(self), len(self._job.parameters)
        if given is None:
            return None
        if not isinstance(given, Tensor) or given.shape not in (shape, shape[1:]):
            raise ClientError(f"`{name}` must have shape {shape}, not {described(given)}")
        return given.detach().to(self._job.parameters).expand(shape)


def described(value: object) -> str:
    """For a message about a wrong shape."""
    return f"shape {tuple(value.shape)}" if hasattr(value, "shape") else brief(value)
