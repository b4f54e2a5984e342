"""Who takes part in which round."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpoison.data.batches import Batches
from fedpoison.data.partitions import IID, Partition
from fedpoison.support.streams import numpy_stream


class Plan(NamedTuple):
    """Who takes part in one round, in increasing order. None stands for all."""

    round: int
    honest: np.ndarray | None  # their numbers as participants
    attackers: np.ndarray | None  # their places among the attackers
    attacking: bool  # else the attackers behave


@dataclass(slots=True)
class Senders:
    """Some participants: their `numbers`, the `ids` that a rule knows, and their counts of data."""

    numbers: np.ndarray
    ids: Tensor
    sizes: Tensor  # in float64

    def __len__(self) -> int:
        return len(self.numbers)

    def at(self, places: np.ndarray | range | None) -> "Senders":
        """None stands for all."""
        if places is None:
            return self
        if isinstance(places, range):
            span = slice(places.start, places.stop)
            return Senders(self.numbers[span], self.ids[span], self.sizes[span])
        index = torch.from_numpy(places).to(self.ids.device)
        return Senders(self.numbers[places], self.ids[index], self.sizes[index])


def within(present: np.ndarray | None, span: range) -> np.ndarray | None:
    """Those of a plan's that are in a span, counted from its start."""
    if present is None:
        return None
    return present[(present >= span.start) & (present < span.stop)] - span.start


@dataclass(frozen=True, kw_only=True)
class Population:
    """Its plans depend on the seed and the round alone. Participants count from 0.

    As participants, the attackers follow the others, unless they are `compromised` ones of them.
    """

    seed: int
    honest_data: int
    sources: int | None = None  # without them, each datum is a participant
    partition: Partition = field(default_factory=IID)
    batch: int | None = None
    sampled: int | None = None
    availability: float = 1.0  # the chance that an honest source answers
    poisons: int = 0
    attacker_size: int | None = None
    sample_attackers: bool = False
    compromised: bool = False
    named: Sequence[int] = ()  # the sources that are compromised first, if not random ones
    placed: int | None = None
    attack_rounds: Sequence[int] = ()  # in which the attackers do not just behave, in order

    def plan(self, round: int) -> Plan:
        honest, attackers = self._asked(round)
        if self.availability < 1:
            asked = np.arange(self.size) if honest is None else honest
            chances = numpy_stream(self.seed, "availability", round).random(self.size)
            honest = asked[chances[asked] < self.availability]
        return Plan(round, honest, attackers, self.attack_number(round) is not None)

    def _asked(self, round: int) -> tuple[np.ndarray | None, np.ndarray | None]:
        if self.pool:
            return self.pool.at(round), None
        if self.sampled is None:
            return self.honest, None
        lots = numpy_stream(self.seed, "sampling", round).random(self.size)
        if self.placed and (number := self.attack_number(round)) is not None:
            if self.compromised:
                lots[self.attackers] = np.inf
            in_turn = (number * self.placed + np.arange(self.placed)) % self.poisons
            return _lowest(lots, self.sampled - self.placed), np.sort(in_turn)
        if not self.draws_attackers:
            return _lowest(lots, self.sampled), None
        joining = numpy_stream(self.seed, "attackers' sampling", round)
        chosen = _lowest(np.append(lots, joining.random(self.total - self.size)), self.sampled)
        attacks = np.isin(chosen, self.attackers)
        return chosen[~attacks], np.searchsorted(self.attackers, chosen[attacks])

    @property
    def size(self) -> int:
        """How many hold the honest data."""
        return self.sources or self.honest_data

    @property
    def total(self) -> int:
        """How many participants there are, with the attackers."""
        return self.size + (0 if self.compromised else self.poisons)

    @property
    def draws_attackers(self) -> bool:
        """Whether attackers are sampled as the honest are, and so may miss a round."""
        return bool(self.sampled and (self.sample_attackers or self.compromised or self.placed))

    @property
    def honest_rows(self) -> int:
        """The most honest participants in a round."""
        return self.sampled or self.sources or self.batch or self.honest_data

    @property
    def rows(self) -> int:
        """The most participants in a round."""
        return self.honest_rows + (0 if self.draws_attackers or self.compromised else self.poisons)

    @property
    def data_per_attacker(self) -> int:
        """By default, as many as an honest participant holds on average."""
        return self.attacker_size or self.honest_data // (self.sources or self.honest_rows)

    @property
    def varies(self) -> bool:
        """Whether the honest sources differ from round to round."""
        return self.sampled is not None or self.availability < 1

    @property
    def full_batch(self) -> bool:
        """Whether every round uses all the data."""
        held = self.honest_data
        if self.sources:
            held = self.partition.largest(held, self.sources)
        return not self.varies and (self.batch is None or self.batch >= held)

    @cached_property
    def pool(self) -> Batches | None:
        """What draws each round's participants, where each is a datum."""
        if self.sources or self.batch is None or self.full_batch:
            return None
        return Batches(self.honest_data, self.batch, self.seed)

    @cached_property
    def attackers(self) -> np.ndarray:
        """Each one's number as a participant, increasing. More attackers include the fewer."""
        if not self.compromised:
            return self.size + np.arange(self.poisons)
        order = self.named or numpy_stream(self.seed, "compromised").permutation(self.size)
        return np.sort(np.asarray(order)[: self.poisons])

    @cached_property
    def honest(self) -> np.ndarray | None:
        """The honest participants, or None if none is compromised."""
        return np.delete(np.arange(self.size), self.attackers) if self.compromised else None

    @cached_property
    def aliases(self) -> np.ndarray:
        """What a rule knows each participant as."""
        return numpy_stream(self.seed, "aliases").permutation(self.total)

    def count(self, plan: Plan) -> int:
        """How many take part."""
        honest = self.size if plan.honest is None else len(plan.honest)
        return honest + (self.poisons if plan.attackers is None else len(plan.attackers))

    def cohort(self, index: int, cohorts: int) -> range:
        """One of `cohorts` equal runs of the participants that hold the honest data."""
        return range(self.size * index // cohorts, self.size * (index + 1) // cohorts)

    def attack_number(self, round: int) -> int | None:
        """How many attack rounds come before this one. None if it is not one itself."""
        place = bisect_left(self.attack_rounds, round)
        return place if round in self.attack_rounds[place : place + 1] else None

    def honest_in(self, round: int) -> np.ndarray:
        """The sources, or the data, whose rows a round has, in their order."""
        honest = self.plan(round).honest
        return np.arange(self.size) if honest is None else honest

    def attackers_in(self, round: int) -> np.ndarray:
        """Those that take part, by their numbers as participants."""
        present = self.plan(round).attackers
        return self.attackers if present is None else self.attackers[present]

    def honest_rounds(self, rounds: int) -> np.ndarray:
        """For each source, in how many of the first rounds it answers as an honest one."""
        counts = np.zeros(self.size, np.int64)
        for round in range(1, 1 + (rounds if self.varies else 1)):
            counts[self.honest_in(round)] += 1 if self.varies else rounds
        return counts

    def honest_per_attacker(self, round: int) -> float:
        """How many honest rows there are for each attacker's, in rounds like this on average."""
        if self.draws_attackers and not self.placed:
            return self.availability * (self.total - self.poisons) / self.poisons
        asked, _ = self._asked(round)
        honest = self.size if asked is None else len(asked)
        return self.availability * honest / len(self.attackers_in(round))

    def attackers_by_round(self, rounds: int) -> dict[int, int]:
        """How many take part in each attack round, of the first `rounds`."""
        played = self.attack_rounds[: bisect_left(self.attack_rounds, rounds + 1)]
        if not self.draws_attackers or self.placed:
            return dict.fromkeys(played, self.placed or self.poisons)
        return {round: len(self.attackers_in(round)) for round in played}


def _lowest(lots: np.ndarray, count: int) -> np.ndarray:
    """Those with the lowest lots, in increasing order."""
    return np.sort(lots.argpartition(min(count, len(lots)) - 1)[:count])
