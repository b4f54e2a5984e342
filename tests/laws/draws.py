"""A run's random draws: its data, who holds which, who comes when, and its first model."""

from dataclasses import dataclass

import numpy as np
import torch

from fedpoison.data.batches import Batches
from fedpoison.rounds.federation import Federation
from fedpoison.support.streams import torch_stream
from tests.spies import attackers_data


@dataclass
class Participant:
    number: int
    inputs: torch.Tensor
    labels: torch.Tensor
    batches: Batches | None = None
    place: int = 0  # among the attackers

    @property
    def size(self):
        return len(self.labels)

    def at(self, places):
        return self.inputs[places], self.labels[places]

    def batch(self, step):
        return self.at(self.batches.at(step) if self.batches else slice(None))

    def epoch(self, number):
        return map(self.at, self.batches.epoch(number) if self.batches else [slice(None)])


class Draws:
    def __init__(self, experiment):
        self.e, self.federation = experiment, Federation(experiment.setup, torch.device("cpu"))
        self.roster, self.honest_data = self.federation.roster, experiment.population.honest_data
        self.train, self.test = self.roster.dataset.train, self.roster.dataset.test
        self.theirs = attackers_data(self.roster) if experiment.poisons else None

    def named(self, name):
        return self.federation.parameters_at(name).numpy()

    def generator(self, purpose, *index):
        return torch_stream(self.e.seed, purpose, *index)

    def present(self, round):
        """The honest participants and the attackers."""
        e, population = self.e, self.roster.population
        honest = [self._honest(number) for number in population.honest_in(round).tolist()]
        places = np.searchsorted(population.attackers, population.attackers_in(round)).tolist()
        return honest, [self._attacker(place, round) for place in places if e.poisons]

    def _batches(self, count, *owner):
        return self.e.batch and Batches(count, self.e.batch, self.e.seed, *owner)

    def _honest(self, number):
        if not self.e.sources:
            own = self.train.part(number, number + 1)
            return Participant(number, own.inputs, own.labels)
        own = self.train.take(torch.from_numpy(self.roster.shares[number]))
        labels = self.e.data.labels_at(own, number, self.e.seed)
        return Participant(number, own.inputs, labels, self._batches(len(own), number))

    def _attacker(self, place, round):
        e, number = self.e, int(self.roster.population.attackers[place])
        if e.compromised:
            return Participant(**vars(self._honest(number)) | {"place": place})
        size = len(self.theirs) // e.poisons
        if e.sources:
            own = self.theirs.part(place * size, (place + 1) * size)
            batches = self._batches(size, place, "attackers' batches")
            return Participant(number, own.inputs, own.labels, batches, place)
        drawn = Batches(len(self.theirs), e.poisons, e.seed, 0, "attackers' batches").at(round)
        own = self.theirs.take(torch.from_numpy(drawn[place : place + 1]))
        return Participant(number, own.inputs, own.labels)
