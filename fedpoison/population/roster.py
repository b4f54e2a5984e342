"""Who holds which data in a run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch

from fedpoison.data import Dataset, Samples
from fedpoison.data.base import copies
from fedpoison.data.batches import Batches
from fedpoison.data.local_data import LocalData, PerDatum, PerSource
from fedpoison.experiment import Experiment
from fedpoison.experiment.checks import check_batch, check_batches
from fedpoison.models.base import Learner
from fedpoison.settings.plugins import blamed
from fedpoison.settings.plugins.holdings import seeded_for
from fedpoison.support.streams import numpy_stream


class Roster:
    """Nothing here that concerns the honest depends on the attackers or on the cohorts."""

    def __init__(self, experiment: Experiment) -> None:
        check_batches(e := experiment)
        self._experiment = e
        self.participants = e.sources or e.honest_data
        self._batch = None if e.full_batch else e.batch
        self.attendance = e.attendance()

    @cached_property
    def dataset(self) -> Dataset:
        e = self._experiment
        with seeded_for([e.data], e.seed, "loading")(), blamed(e.data, "to load"):
            loaded = e.data.load(e.seed)
        return Dataset(self._typed(loaded.train), loaded.test and self._typed(loaded.test))

    def cohort(self, index: int, cohorts: int) -> range:
        """One of `cohorts` equal runs of honest participants."""
        return range(*(self.participants * edge // cohorts for edge in (index, index + 1)))

    def honest(self, cohort: range, learner: Learner, *, batched: bool = True) -> LocalData:
        e, train = self._experiment, self.dataset.train
        batch = self._batch if batched else None
        if e.sources is None:
            batches = self.attendance.pool if batch else None
            return PerDatum(
                train.part(cohort.start, cohort.stop).mapped(learner.encode), batches, cohort.start
            )

        return self._holding(cohort, self._data_of(cohort).mapped(learner.encode), batch)

    def attackers_data(self) -> Samples:
        e = self._experiment
        if e.compromised:
            return self._data_of(self.attendance.attackers.tolist())
        if e.attackers_are_skewed:
            return self._skewed_data()
        return self.draw(e.poisons * e.data_per_attacker, "attackers' data")

    def _skewed_data(self) -> Samples:
        """Each attacker draws from one share of a further split, and labels as a source would."""
        e = self._experiment
        shares: list[np.ndarray] = []
        for number in range(-(-e.poisons // self.participants)):
            stream = numpy_stream(e.seed, "attackers' partition", number)
            with self._seeded("attackers' partition", number):
                split = e.partition.split(self._keys, self.participants, stream)
            for source in stream.permutation(len(split))[: e.poisons - len(shares)]:
                shares.append(np.resize(stream.permutation(split[source]), e.data_per_attacker))
        return self._labelled(self.attendance.attackers.tolist(), shares)

    def attackers_sizes(self) -> list[int]:
        """How many data each uses."""
        e = self._experiment
        if e.compromised:
            return [len(self.shares[source]) for source in self.attendance.attackers]
        return [e.data_per_attacker if e.sources else 1] * e.poisons

    def held_by_attackers(self, samples: Samples) -> LocalData:
        """As many data as `attackers_data`. A compromised source keeps its own batches."""
        e, purpose = self._experiment, "attackers' batches"
        if e.compromised:
            return self._holding(self.attendance.attackers.tolist(), samples, self._batch)
        if e.sources is None:
            batches = Batches(len(samples), e.poisons, e.seed, 0, purpose)
            return PerDatum(samples, batches if self._batch else None)
        size = e.data_per_attacker
        batch = e.batch if e.batch and e.batch < size else None
        each = [Batches(size, batch, e.seed, s, purpose) for s in range(e.poisons) if batch]
        return PerSource(samples.stored_by_row(), [size] * e.poisons, each, kind="attackers'")

    def _data_of(self, sources: Sequence[int]) -> Samples:
        return self._labelled(sources, [self.shares[source] for source in sources])

    def _labelled(self, sources: Sequence[int], shares: Sequence[np.ndarray]) -> Samples:
        e = self._experiment
        samples = self.dataset.train.selected(torch.from_numpy(np.concatenate(shares)))
        edges = pairwise(accumulate(map(len, shares), initial=0))
        for source, edge in zip(sources, edges, strict=True):
            share = samples.part(*edge)
            with self._seeded("labels", source):
                share.labels.copy_(e.data.labels_at(share, source, e.seed))
        return samples

    def _holding(self, sources: Sequence[int], samples: Samples, batch: int | None) -> PerSource:
        seed, sizes = self._experiment.seed, [len(self.shares[source]) for source in sources]
        each = [Batches(n, batch, seed, s) for s, n in zip(sources, sizes, strict=True) if batch]
        return PerSource(samples.stored_by_row(), sizes, each, numbers=sources)

    def draw(self, count: int, purpose: str) -> Samples:
        """Data for others than the honest clients. None is among those kept for validation."""
        e = self._experiment
        if e.honest_data == e.data.count:
            with self._seeded(purpose):
                return self._typed(e.data.draw(count, e.seed, purpose))
        return copies(self.dataset.train.part(0, e.honest_data), count, e.seed, purpose)

    def for_calibration(self, most: int) -> Samples:
        return self.draw(min(most, self._experiment.honest_data), "calibration")

    @cached_property
    def shares(self) -> list[np.ndarray]:
        """The places of each source's data."""
        e = self._experiment
        keys, stream = self._keys, numpy_stream(e.seed, "partition")
        with self._seeded("partition"):
            shares = e.partition.split(keys, self.participants, stream)
        check_batch(e, min(map(len, shares)), "the partition leaves a source one datum")
        return [np.sort(share) for share in shares]

    @cached_property
    def _keys(self) -> np.ndarray:
        e = self._experiment
        return e.partition.keys(e.data, self.dataset.train.labels[: e.honest_data].numpy())

    def _seeded(self, purpose: str, *index: int) -> AbstractContextManager[object]:
        e = self._experiment
        return seeded_for([e.data, e.partition], e.seed, purpose)(*index)

    def _typed(self, samples: Samples) -> Samples:
        """Token ids are integers again, so that an attack sees them as the model does."""
        if not self._experiment.model.takes_integers(self._experiment.data):
            return samples
        return samples.mapped(lambda own: Samples(own.inputs.long(), own.labels))
