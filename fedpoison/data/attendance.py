"""Who takes part in which round."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fedpoison.data.batches import Batches
from fedpoison.support.streams import numpy_stream


@dataclass(frozen=True, kw_only=True)
class Attendance:
    """A function of the seed and the round. Honest participants count from 0, and so do attackers.

    Where each datum is a participant, `pool` may draw a batch of them for each round.
    """

    seed: int
    participants: int
    poisons: int
    sampled: int | None = None
    sample_attackers: bool = False
    pool: Batches | None = None

    def sources(self, round: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The honest and the Byzantine sources that take part. None means all."""
        if self.sampled is None:
            return None, None
        lots = self.poisons if self.sample_attackers else 0
        chosen = _drawn(self.seed, round, self.participants, lots, self.sampled).copy()
        honest = chosen[chosen < self.participants]
        return honest, chosen[len(honest) :] - self.participants if self.sample_attackers else None

    def sources_in(self, cohort: range, round: int) -> np.ndarray | None:
        """By their places in the cohort."""
        honest, _ = self.sources(round)
        return None if honest is None else _within(honest, cohort) - cohort.start

    def honest_ids(self, round: int) -> np.ndarray:
        """The sources, or the data, whose rows a round has, in their order."""
        honest = self.pool.at(round) if self.pool else self.sources(round)[0]
        return np.arange(self.participants) if honest is None else honest

    def honest_count(self, round: int) -> int:
        if self.pool:
            return self.pool.size
        honest, _ = self.sources(round)
        return self.participants if honest is None else len(honest)

    def rows_of(self, cohort: range, round: int) -> int:
        """How many rows a cohort sends."""
        return len(_within(self.honest_ids(round), cohort))


@lru_cache(maxsize=4)  # clients, attackers and the server each ask in every round
def _drawn(seed: int, round: int, honest: int, attackers: int, count: int) -> np.ndarray:
    """Those with the lowest lots, in increasing order. The attackers follow the honest."""
    lots = numpy_stream(seed, "sampling", round).random(honest)
    if attackers:
        theirs = numpy_stream(seed, "attackers' sampling", round).random(attackers)
        lots = np.concatenate([lots, theirs])
    return np.sort(lots.argpartition(min(count, len(lots)) - 1)[:count])


def _within(ids: np.ndarray, cohort: range) -> np.ndarray:
    return ids[(ids >= cohort.start) & (ids < cohort.stop)]
