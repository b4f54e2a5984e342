"""Who takes part in which round."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from fedpoison.data.batches import Batches
from fedpoison.support.streams import numpy_stream


@dataclass(frozen=True, kw_only=True)
class Attendance:
    """A function of the seed and the round. Participants count from 0, and so do attackers.

    As participants, the attackers follow the others, unless they are `compromised` ones of them.
    Where each datum is a participant, `pool` may draw a batch of them for each round.
    """

    seed: int
    participants: int
    poisons: int
    sampled: int | None = None
    draws_attackers: bool = False  # else all of them come in every round
    compromised: bool = False
    attack_rounds: Sequence[int] = ()
    placed: int | None = None
    pool: Batches | None = None
    availability: float = 1.0  # the chance that an honest source answers

    @cached_property
    def attackers(self) -> np.ndarray:
        """Each one's number as a participant, increasing. More attackers include the fewer."""
        if not self.compromised:
            return self.participants + np.arange(self.poisons)
        order = numpy_stream(self.seed, "compromised").permutation(self.participants)
        return np.sort(order[: self.poisons])

    @cached_property
    def honest(self) -> np.ndarray | None:
        """The honest participants, or None if none is compromised."""
        everyone = np.arange(self.participants) if self.compromised else None
        return None if everyone is None else np.delete(everyone, self.attackers)

    @cached_property
    def aliases(self) -> np.ndarray:
        """What a rule knows each participant as."""
        return numpy_stream(self.seed, "aliases").permutation(self.participants + self._outsiders)

    def attack_number(self, round: int) -> int | None:
        """How many attack rounds come before this one. None if it is not one itself."""
        place = bisect_left(self.attack_rounds, round)
        return place if round in self.attack_rounds[place : place + 1] else None

    def sources(self, round: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The honest sources and the attackers that take part. None means all."""
        honest, attackers = self._asked(round)
        if self.availability < 1:
            asked = np.arange(self.participants) if honest is None else honest
            honest = asked[_whims(self.seed, round, self.participants)[asked] < self.availability]
        return honest, attackers

    @property
    def varies(self) -> bool:
        """Whether the honest sources differ from round to round."""
        return self.sampled is not None or self.availability < 1

    def honest_rounds(self, rounds: int) -> np.ndarray:
        """For each source, in how many of the first rounds it answers as an honest one."""
        counts = np.zeros(self.participants, np.int64)
        for round in range(1, 1 + (rounds if self.varies else 1)):
            counts[self.honest_ids(round)] += 1 if self.varies else rounds
        return counts

    def _asked(self, round: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        if self.sampled is None:
            return self.honest, None
        if self.placed and (number := self.attack_number(round)) is not None:
            lots = _lots(self.seed, round, self.participants, 0).copy()
            lots[self.attackers if self.compromised else []] = np.inf
            in_turn = (number * self.placed + np.arange(self.placed)) % self.poisons
            return _lowest(lots, self.sampled - self.placed), np.sort(in_turn)
        outsiders = self._outsiders if self.draws_attackers else 0
        chosen = _drawn(self.seed, round, self.participants, outsiders, self.sampled)
        if not self.draws_attackers:
            return chosen.copy(), None
        theirs = np.isin(chosen, self.attackers)
        return chosen[~theirs], np.searchsorted(self.attackers, chosen[theirs])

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

    def honest_to_attacker(self, round: int) -> float:
        """How many honest rows there are for each attacker's, in rounds like this on average."""
        if self.draws_attackers and not self.placed:
            honest = self.participants + self._outsiders - self.poisons
            return self.availability * honest / self.poisons
        asked = self._asked(round)[0]
        honest = self.pool.size if self.pool else self.participants if asked is None else len(asked)
        return self.availability * honest / len(self.attackers_in(round))

    def attackers_in(self, round: int) -> np.ndarray:
        """Those that take part, by their numbers as participants."""
        _, present = self.sources(round)
        return self.attackers if present is None else self.attackers[present]

    def attackers_by_round(self, rounds: int) -> dict[int, int]:
        """How many take part in each attack round, of the first `rounds`."""
        played = self.attack_rounds[: bisect_left(self.attack_rounds, rounds + 1)]
        if not self.draws_attackers or self.placed:
            return dict.fromkeys(played, self.placed or self.poisons)
        return {round: len(self.attackers_in(round)) for round in played}

    def rows_of(self, cohort: range, round: int) -> int:
        """How many rows a cohort sends."""
        return len(_within(self.honest_ids(round), cohort))

    @property
    def _outsiders(self) -> int:
        return 0 if self.compromised else self.poisons


@lru_cache(maxsize=4)  # clients, attackers and the server each ask in every round
def _lots(seed: int, round: int, participants: int, outsiders: int) -> np.ndarray:
    lots = numpy_stream(seed, "sampling", round).random(participants)
    if not outsiders:
        return lots
    theirs = numpy_stream(seed, "attackers' sampling", round).random(outsiders)
    return np.concatenate([lots, theirs])


@lru_cache(maxsize=4)
def _whims(seed: int, round: int, participants: int) -> np.ndarray:
    return numpy_stream(seed, "availability", round).random(participants)


@lru_cache(maxsize=4)
def _drawn(seed: int, round: int, participants: int, outsiders: int, count: int) -> np.ndarray:
    return _lowest(_lots(seed, round, participants, outsiders), count)


def _lowest(lots: np.ndarray, count: int) -> np.ndarray:
    """Those with the lowest lots, in increasing order."""
    return np.sort(lots.argpartition(min(count, len(lots)) - 1)[:count])


def _within(ids: np.ndarray, cohort: range) -> np.ndarray:
    return ids[(ids >= cohort.start) & (ids < cohort.stop)]
