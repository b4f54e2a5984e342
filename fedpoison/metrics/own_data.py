"""Which held-out data are a source's own."""

from functools import cached_property

import numpy as np
import torch

from fedpoison.data import Samples
from fedpoison.data.partitions.base import apportion
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.metrics.subject import Subject
from fedpoison.support.streams import numpy_stream

LEAST = 200  # data for each source, so that many sources do not each get only a few


class OwnData:
    """Those of the source's group, if `owners` tell that.

    Otherwise it is dealt an equal share of them, in its own mix of classes and with its own labels.
    """

    def __init__(self, subject: Subject, pool: Samples, owners: np.ndarray | None) -> None:
        self._subject, self._pool, self._owners = subject, pool, owners
        self._size = min(len(pool), max(LEAST, len(pool) // subject.setup.population.size))

    def of(self, source: int) -> Samples:
        setup = self._subject.setup
        if self._owners is not None:
            return self._pool.take(torch.from_numpy(self._by_owner.get(source, np.empty(0, int))))
        samples = self._pool.take(torch.from_numpy(self._dealt(source)))
        if samples.is_lazy:
            return samples
        return Samples(samples.inputs, setup.task.data.labels_at(samples, source, setup.seed))

    def _dealt(self, source: int) -> np.ndarray:
        strata, roster = self._strata, self._subject.roster
        held = np.ones(1)
        if None not in strata:
            labels = roster.dataset.train.labels.numpy()[roster.shares[source]]
            held = np.array([(labels == label).sum() for label in strata])
        if not held.any():
            return np.empty(0, int)
        counts = zip(strata.values(), apportion(self._size, held), strict=True)
        return np.concatenate([at[(source * n + np.arange(n)) % len(at)] for at, n in counts if n])

    @cached_property
    def _strata(self) -> dict[float | None, np.ndarray]:
        """The places of each class, shuffled. Under None are all, if classes tell nothing."""
        data, labels = self._subject.setup.task.data, self._pool.labels.numpy()
        order = numpy_stream(0, "own data").permutation(len(labels))
        relabelled = isinstance(data, Synthetic) and data.heterogeneity
        if data.label_shape or not data.classes or relabelled:
            return {None: order}
        return {label: order[at] for label, at in _places(labels[order]).items()}

    @cached_property
    def _by_owner(self) -> dict[float, np.ndarray]:
        assert self._owners is not None
        return _places(self._owners)


def _places(keys: np.ndarray) -> dict[float, np.ndarray]:
    order = keys.argsort(kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))
