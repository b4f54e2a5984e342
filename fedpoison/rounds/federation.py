"""An experiment's clients and server, built the same way in any process."""

import math
from functools import cached_property, partial

import torch
from torch import Tensor

from fedpoison.algorithms.server import Server
from fedpoison.clients.hosts.byzantine import ByzantineClient
from fedpoison.clients.hosts.facts import PublicFacts
from fedpoison.clients.hosts.honest import HonestClient
from fedpoison.clients.hosts.levels import Level
from fedpoison.clients.hosts.own_clients import OwnClients
from fedpoison.experiment import Experiment
from fedpoison.gradients import Gradients
from fedpoison.metrics import Evaluation, Subject
from fedpoison.models.parameters import Parameters, parameters_at
from fedpoison.population.roster import Roster
from fedpoison.rounds.oracle import Oracle
from fedpoison.rounds.recorders.rejections import Rejections
from fedpoison.rounds.recorders.trace import Trace
from fedpoison.settings.plugins.holdings import seeded_for
from fedpoison.training.momentum import Momentum
from fedpoison.training.optimizer import Optimizer
from fedpoison.training.schedules import Progress
from fedpoison.training.send import Sender
from fedpoison.training.trainer import GradientTrainer, Trainer
from fedpoison.training.updates import UpdateTrainer

_SHARES_TAKEN = 20  # times in a run, since they cost far more than a round does


class Federation:
    """Builds each part of a run when it is first needed."""

    def __init__(self, experiment: Experiment, device: torch.device) -> None:
        e = self.experiment = experiment
        self.device, self.roster = device, Roster(e)
        with seeded_for([e.model], e.seed, "model")():
            self.learner = e.model.build(e.data, e.seed, e.torch_dtype, device, e.model_options)
        self.learner.training_data = self.roster.for_calibration
        self.target = None if e.target is None else self.parameters_at(e.target)
        self._trainer: Trainer = (
            UpdateTrainer(self.learner, e.local, e.rounds, e.seed)
            if e.local
            else GradientTrainer(self.learner, e.local_steps, e.local_lr or e.optimizer.lr)
        )
        self.oracle = Oracle(e, self.roster, self._trainer)
        self._cohorts: dict[range, HonestClient] = {}

    @cached_property
    def evaluate(self) -> Evaluation:
        return Evaluation(self.as_subject(self.experiment))

    def as_subject(self, experiment: Experiment) -> Subject:
        """This run, for the metrics of an experiment that differs from its own in the attack."""
        target = None if experiment.target is None else self.parameters_at(experiment.target)
        return Subject(experiment, self.learner, self.roster, target)

    def parameters_at(self, given: Parameters) -> Tensor:
        return parameters_at(given, self.experiment.data, self.learner)

    def honest_at(self, parameters: Tensor) -> Gradients:
        return self.oracle.honest_at(parameters)

    def server(self) -> Server:
        e = self.experiment
        return Server(
            self.oracle.rule,
            e.optimizer,
            self.parameters_at(e.start),
            buffers=self.learner.buffers,
            rounds=e.rounds,
            ridge=self.oracle.ridge,
            constraint=e.constraint,
            context=self.oracle.context,
            diagnose=e.diagnosed,
            seeded=seeded_for([e.rule, e.optimizer, e.constraint], e.seed, "server", self.device),
            rejections=Rejections(self.roster.attendance, by_source=e.sources is not None),
            trace=Trace(self.roster.attendance) if e.trace else None,
            shares_every=max(1, e.rounds // _SHARES_TAKEN) if e.diagnostics else None,
        )

    def honest(self, index: int = 0, cohorts: int = 1) -> HonestClient:
        cohort = self.roster.cohort(index, cohorts)
        if cohort not in self._cohorts:
            self._cohorts[cohort] = self.oracle.honest_client(cohort)
        return self._cohorts[cohort]

    @cached_property
    def byzantine(self) -> ByzantineClient:
        e, roster = self.experiment, self.roster
        own = OwnClients(
            sizes=(sizes := roster.attackers_sizes()),
            step_size=min([*sizes, e.batch or e.honest_data + sum(sizes)]),
            are_sources=e.sources is not None,
            draw=roster.attackers_data,
            holding=roster.held_by_attackers,
            poison_data=e.poison_data.replace(fixed=True) if e.crafts else e.poison_data,
            trainer=self._trainer,
            momentum=Momentum(e.momentum),
            sender=Sender(e.send, e.seed),
            numbers=roster.attendance.attackers,
            keeps_data=e.keeps_poisons,
        )
        floor = e.model.gradient_floor
        facts = PublicFacts(
            seed=e.seed,
            data=e.data,
            model=e.model,
            attendance=roster.attendance,
            target=self.target,
            gradient_floor=floor if e.level == "data" and floor != -math.inf else None,
            server_rate=partial(_planned_rate, e.optimizer, e.rounds),
            honest_sizes=self.oracle.honest_sizes if e.rule._weighs_by_size else None,
        )
        level = Level.resolve(e.level)
        return ByzantineClient(
            attack=e.attack,
            level=level,
            own=own,
            facts=facts,
            oracle=self.oracle,
            seeded=seeded_for([e.attack, e.poison_data, e.rule], e.seed, "attack", self.device),
        )


def _planned_rate(optimizer: Optimizer, rounds: int, round: int) -> float:
    """A schedule that follows the aggregates can tell only its first rate."""
    first = optimizer.lr
    return optimizer.schedule.rate(
        Progress(first_rate=first, round=round, rounds=rounds, last_rate=first)
    )
