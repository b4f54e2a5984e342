"""Who holds which data in a run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch

from fedpoison.data import Dataset, Samples
from fedpoison.data.base import copies
from fedpoison.data.batches import Batches
from fedpoison.data.local_data import LocalData, PerDatum, PerSource
from fedpoison.models.base import Learner
from fedpoison.models.task import LearningTask
from fedpoison.population.plan import Population, Senders
from fedpoison.settings.plugins import blamed
from fedpoison.settings.plugins.holdings import seeded_for
from fedpoison.support.streams import numpy_stream


class Roster:
    """Nothing here that concerns the honest depends on the attackers or on the cohorts.

    Attackers that join hold `skewed` data, as an honest source does, or else a draw from all.
    """

    def __init__(
        self, task: LearningTask, population: Population, device: torch.device, *, skewed: bool
    ) -> None:
        self.population = replace(population)  # a copy, whose tables are freed with the run
        self._task, self._data, self.device, self._skewed = task, task.data, device, skewed
        self._seed, self._batch = (
            population.seed,
            None if population.full_batch else population.batch,
        )

    @cached_property
    def dataset(self) -> Dataset:
        with seeded_for([self._data], self._seed, "loading")(), blamed(self._data, "to load"):
            loaded = self._data.load(self._seed)
        return Dataset(self._typed(loaded.train), loaded.test and self._typed(loaded.test))

    @cached_property
    def shares(self) -> list[np.ndarray]:
        """The places of each source's data."""
        shares = self._split("partition")
        self._task.check_batch(min(map(len, shares)), "the partition leaves a source one datum")
        return [np.sort(share) for share in shares]

    @cached_property
    def honest(self) -> Senders:
        """All who hold the honest data, even if they are compromised."""
        size = self.population.size
        sizes = [*map(len, self.shares)] if self.population.sources else np.ones(size)
        return self._senders(np.arange(size), sizes)

    @cached_property
    def attackers(self) -> Senders:
        return self._senders(self.population.attackers, self.attackers_sizes)

    @cached_property
    def attackers_sizes(self) -> list[int]:
        """How many data each uses in a round."""
        population = self.population
        if population.compromised:
            return [len(self.shares[source]) for source in population.attackers]
        return [population.data_per_attacker if population.sources else 1] * population.poisons

    def honest_data(self, cohort: range, learner: Learner, *, batched: bool = True) -> LocalData:
        batch = self._batch if batched else None
        if self.population.sources:
            return self._holding(cohort, self._data_of(cohort).mapped(learner.encode), batch)
        samples = self.dataset.train.part(cohort.start, cohort.stop).mapped(learner.encode)
        return PerDatum(samples.stored_by_row() if batch else samples)

    def attackers_data(self, members: range) -> Samples:
        """Those of the attackers at these places, one after the other."""
        population, each = self.population, self.population.data_per_attacker
        if population.compromised:
            return self._data_of(population.attackers[members].tolist())
        if self._skewed:
            return self._labelled(population.attackers[members].tolist(), self._skews(members))
        drawn = self.draw(population.poisons * each, "attackers' data")
        return drawn.part(members.start * each, members.stop * each)

    def held_by_attackers(self, members: range, samples: Samples) -> LocalData:
        """As many data as `attackers_data`. A compromised source keeps its own batches."""
        population, seed, purpose = self.population, self._seed, "attackers' batches"
        if population.compromised:
            return self._holding(population.attackers[members].tolist(), samples, self._batch)
        if population.sources is None:
            batches = Batches(len(samples), len(members), seed, members.start, purpose)
            return PerDatum(samples.stored_by_row(), batches) if self._batch else PerDatum(samples)
        size = population.data_per_attacker
        batch = population.batch if population.batch and population.batch < size else None
        each = [Batches(size, batch, seed, member, purpose) for member in members if batch]
        sizes = [size] * len(members)
        return PerSource(samples.stored_by_row(), sizes, each, kind="attackers'", numbers=members)

    def draw(self, count: int, purpose: str) -> Samples:
        """Data for others than the honest clients. None is among those kept for validation."""
        if (honest := self.population.honest_data) < self._data.count:
            return copies(self.dataset.train.part(0, honest), count, self._seed, purpose)
        with self._seeded(purpose):
            return self._typed(self._data.draw(count, self._seed, purpose))

    def for_calibration(self, most: int) -> Samples:
        return self.draw(min(most, self.population.honest_data), "calibration")

    def _senders(self, numbers: np.ndarray, sizes: Sequence[int] | np.ndarray) -> Senders:
        ids = torch.from_numpy(self.population.aliases[numbers]).to(self.device)
        return Senders(numbers, ids, torch.tensor(sizes, dtype=torch.float64).to(self.device))

    def _skews(self, members: range) -> list[np.ndarray]:
        """Each attacker draws from one share of a further split."""
        population, purpose = self.population, "attackers' partition"
        shares: list[np.ndarray] = []
        while len(shares) < members.stop:
            stream = numpy_stream(self._seed, purpose, number := len(shares) // population.size)
            split = self._split(purpose, number, stream=stream)
            for source in stream.permutation(len(split))[: members.stop - len(shares)]:
                shuffled = stream.permutation(split[source])
                shares.append(np.resize(shuffled, population.data_per_attacker))
        return shares[members.start :]

    def _split(
        self, purpose: str, *index: int, stream: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        keys, stream = self._keys, stream or numpy_stream(self._seed, purpose)
        with self._seeded(purpose, *index):
            return self.population.partition.split(keys, self.population.size, stream)

    @cached_property
    def _keys(self) -> np.ndarray:
        labels = self.dataset.train.labels[: self.population.honest_data]
        return self.population.partition.keys(self._data, labels.numpy())

    def _data_of(self, sources: Sequence[int]) -> Samples:
        return self._labelled(sources, [self.shares[source] for source in sources])

    def _labelled(self, sources: Sequence[int], shares: Sequence[np.ndarray]) -> Samples:
        """As each of these sources would label its share."""
        samples = self.dataset.train.selected(torch.from_numpy(np.concatenate(shares)))
        edges = pairwise(accumulate(map(len, shares), initial=0))
        for source, edge in zip(sources, edges, strict=True):
            share = samples.part(*edge)
            with self._seeded("labels", source):
                share.labels.copy_(self._data.labels_at(share, source, self._seed))
        return samples

    def _holding(self, sources: Sequence[int], samples: Samples, batch: int | None) -> PerSource:
        seed, sizes = self._seed, [len(self.shares[source]) for source in sources]
        each = [Batches(n, batch, seed, s) for s, n in zip(sources, sizes, strict=True) if batch]
        return PerSource(samples.stored_by_row(), sizes, each, numbers=sources)

    def _seeded(self, purpose: str, *index: int) -> AbstractContextManager[object]:
        return seeded_for([self._data, self.population.partition], self._seed, purpose)(*index)

    def _typed(self, samples: Samples) -> Samples:
        """Token ids are integers again, so that an attack sees them as the model does."""
        if not self._task.model.takes_integers(self._data):
            return samples
        return samples.mapped(lambda part: Samples(part.inputs.long(), part.labels))
