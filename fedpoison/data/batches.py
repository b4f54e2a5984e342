"""Which data are used in which round."""

from itertools import pairwise

import numpy as np

from fedpoison.support.streams import numpy_stream


class Batches:
    """Shuffled epochs over `count` data, as a function of the round alone.

    Every batch is full: what an epoch leaves over waits for a later one.
    """

    def __init__(
        self, count: int, size: int, seed: int, owner: int = 0, purpose: str = "batches"
    ) -> None:
        self._count, self.size = count, min(size, count)
        self._seed, self._owner, self._purpose = seed, owner, purpose
        self._epoch, self._order = -1, np.empty(0, dtype=np.int64)

    def at(self, round: int) -> np.ndarray:
        """The increasing positions of this round's data. Rounds count from 1."""
        epoch, step = divmod(round - 1, self._count // self.size)
        if epoch != self._epoch:
            stream = numpy_stream(self._seed, self._purpose, self._owner, epoch)
            self._epoch, self._order = epoch, stream.permutation(self._count)
        return np.sort(self._order[step * self.size : (step + 1) * self.size])

    def epoch(self, number: int, least: int = 1) -> list[np.ndarray]:
        """All the data once, shuffled. A last batch of under `least` joins the one before it."""
        order = numpy_stream(self._seed, self._purpose, self._owner, number).permutation(
            self._count
        )
        cuts = range(self.size, self._count - least + 1, self.size)
        return [np.sort(order[start:stop]) for start, stop in pairwise([0, *cuts, self._count])]
