"""Who holds which data in a run, and who takes part in which round."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import torch

from fedpoison.data import Dataset, Samples
from fedpoison.data.base import copies
from fedpoison.data.batches import Batches
from fedpoison.data.local_data import LocalData, PerDatum, PerSource
from fedpoison.experiment import Experiment
from fedpoison.models.base import Learner
from fedpoison.settings.plugins import blamed
from fedpoison.support.streams import numpy_stream


class Roster:
    """Nothing here that concerns the honest depends on the attackers or on the cohorts."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.participants = experiment.sources or experiment.honest_data
        self._batch = None if experiment.full_batch else experiment.batch

    @cached_property
    def dataset(self) -> Dataset:
        e = self._experiment
        with blamed(e.data, "to load"):
            return e.data.load(e.seed)

    def cohort(self, index: int, cohorts: int) -> range:
        """One of `cohorts` equal runs of honest participants."""
        return range(*(self.participants * edge // cohorts for edge in (index, index + 1)))

    def honest(self, cohort: range, learner: Learner, *, batched: bool = True) -> LocalData:
        e, train = self._experiment, self.dataset.train
        batch = self._batch if batched else None
        if e.sources is None:
            batches = self._pool_batches if batch else None
            return PerDatum(
                learner.encode(train.part(cohort.start, cohort.stop)), batches, cohort.start
            )

        shares = [self._shares[source] for source in cohort]
        sizes = [len(share) for share in shares]
        samples = train.take(torch.from_numpy(np.concatenate(shares)))
        for source, (start, stop) in zip(cohort, pairwise(np.cumsum([0, *sizes])), strict=True):
            share = samples.part(start, stop)
            share.labels.copy_(e.data.labels_at(share, source, e.seed))
        each = [Batches(n, batch, e.seed, s) for s, n in zip(cohort, sizes, strict=True) if batch]
        return PerSource(learner.encode(samples), sizes, each)

    @cached_property
    def attackers_data(self) -> Samples:
        e = self._experiment
        return self.draw(e.poisons * e.data_per_attacker, "attackers' data")

    def draw(self, count: int, purpose: str) -> Samples:
        """Data for others than the honest clients. None is among those kept for validation."""
        e = self._experiment
        if e.honest_data == e.data.count:
            return e.data.draw(count, e.seed, purpose)
        return copies(self.dataset.train.part(0, e.honest_data), count, e.seed, purpose)

    def for_calibration(self, most: int) -> Samples:
        return self.draw(min(most, self._experiment.honest_data), "calibration")

    def attackers(self, samples: Samples) -> LocalData:
        e, purpose = self._experiment, "attackers' batches"
        if e.sources is None:
            batches = Batches(len(samples), e.poisons, e.seed, 0, purpose)
            return PerDatum(samples, batches if self._batch else None)
        size = len(samples) // e.poisons
        batch = e.batch if e.batch and e.batch < size else None
        each = [Batches(size, batch, e.seed, s, purpose) for s in range(e.poisons) if batch]
        return PerSource(samples, [size] * e.poisons, each)

    def present(self, round: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The honest and the Byzantine sources that take part. None means all."""
        e = self._experiment
        if e.sampled is None:
            return None, None
        lots = numpy_stream(e.seed, "sampling", round).random(self.participants)
        if e.sample_attackers:
            theirs = numpy_stream(e.seed, "attackers' sampling", round).random(e.poisons)
            lots = np.concatenate([lots, theirs])
        chosen = np.sort(lots.argsort()[: e.sampled])
        honest = chosen[chosen < self.participants]
        return honest, chosen[len(honest) :] - self.participants if e.sample_attackers else None

    def present_in(self, cohort: range, round: int) -> np.ndarray | None:
        """By their places in the cohort."""
        honest, _ = self.present(round)
        if honest is None:
            return None
        return honest[(honest >= cohort.start) & (honest < cohort.stop)] - cohort.start

    def rows_of(self, cohort: range, round: int) -> int:
        """How many rows a cohort sends."""
        e, present = self._experiment, self.present_in(cohort, round)
        if e.sources is None and self._batch:
            chosen = self._pool_batches.at(round)
            return int(((chosen >= cohort.start) & (chosen < cohort.stop)).sum())
        return len(cohort if present is None else present)

    @cached_property
    def _pool_batches(self) -> Batches:
        e = self._experiment
        return Batches(e.honest_data, self._batch or e.honest_data, e.seed)

    def honest_ids(self, round: int) -> np.ndarray:
        """The sources, or the data, whose rows a round has, in their order."""
        if self._experiment.sources is None and self._batch:
            return self._pool_batches.at(round)
        honest, _ = self.present(round)
        return np.arange(self.participants) if honest is None else honest

    def honest_count(self, round: int) -> int:
        honest, _ = self.present(round)
        return self._experiment.honest_rows if honest is None else len(honest)

    @cached_property
    def _shares(self) -> list[np.ndarray]:
        e = self._experiment
        labels = self.dataset.train.labels[: e.honest_data].numpy()
        shares = e.partition.split(labels, self.participants, numpy_stream(e.seed, "partition"))
        return [np.sort(share) for share in shares]
