"""A run's clients and server, built the same way in any process."""

import math
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from fedpoison.algorithms.parts import of_model
from fedpoison.algorithms.server import Server
from fedpoison.clients import Knowledge
from fedpoison.clients.hosts.byzantine import ByzantineClient
from fedpoison.clients.hosts.facts import PublicFacts, TrainingFacts
from fedpoison.clients.hosts.group import Members
from fedpoison.clients.hosts.honest import HonestClient, SourceHalf
from fedpoison.clients.hosts.levels import Level
from fedpoison.clients.hosts.turn import Team
from fedpoison.clients.threat import Group, is_honest
from fedpoison.gradients import Gradients
from fedpoison.metrics import Evaluation, Subject
from fedpoison.metrics.personal import PersonalEvaluation
from fedpoison.models.parameters import Parameters, parameters_at
from fedpoison.population.roster import Roster
from fedpoison.rounds.oracle import Oracle
from fedpoison.rounds.recorders.base import Influence, Recorder, RuleReport
from fedpoison.rounds.recorders.rows import Rejections, Trace
from fedpoison.rounds.round import Link, LocalLink, Rounds
from fedpoison.run_setup import Setup
from fedpoison.settings.component import chain_of, has_users_code
from fedpoison.settings.plugins.holdings import seeded_for
from fedpoison.support.streams import numpy_stream
from fedpoison.training.personal import Own, PersonalModels
from fedpoison.training.reply import LOSS

_SHARES_TAKEN = 20  # times in a run


class Federation:
    """Builds each part of a run when it is first needed."""

    def __init__(self, setup: Setup, device: torch.device) -> None:
        setup.check_batches()
        task, method, seed = setup.task, setup.method, setup.seed
        self.setup, self.device = setup, device
        self.roster = Roster(task, setup.population, device, skewed=setup.threat.is_skewed)
        self.population = self.roster.population
        with seeded_for([task.model], seed, "model")():
            self.learner = task.build(seed, device)
        self.learner.training_data = self.roster.for_calibration
        self.parts = {**method.parts, **of_model(self.learner)}
        self.personal = self._personal_models() if setup.has_personal_models else None
        self._half = SourceHalf(
            algorithm=method.algorithm,
            trainer=method.trainer(self.learner, task.data, setup.population.batch, seed),
            sender=method.sender(seed),
            reports_loss=LOSS in self.parts,
            personal=self.personal,
            seed=seed,
            seeded=seeded_for([method.algorithm], seed, "algorithm", device),
        )
        self.oracle = Oracle(setup, self.roster, self._half)
        self._cohorts: dict[range, HonestClient] = {}

    @cached_property
    def evaluate(self) -> Evaluation:
        subject, personal = self.as_subject(self.setup), self.personal
        return PersonalEvaluation(subject, personal) if personal else Evaluation(subject)

    def as_subject(self, setup: Setup) -> Subject:
        """This run, for the metrics of one that differs from it only in the attack."""
        return Subject(setup, self.learner, self.roster, self._aim(setup.threat.target))

    def parameters_at(self, given: Parameters) -> Tensor:
        return parameters_at(given, self.setup.task.data, self.learner)

    def honest_at(self, parameters: Tensor) -> Gradients:
        return self.oracle.honest_at(parameters).rows

    @cached_property
    def server(self) -> Server:
        return self.oracle.server(self.parameters_at(self.setup.task.start), self.parts)

    def rounds(self, link: Link | None = None, *more: Recorder) -> Rounds:
        """By default with all the clients in this process."""
        monitoring, population = self.setup.monitoring, self.population
        link = link or LocalLink(self.honest(), self.byzantine if population.poisons else None)
        recorders, rule = [RuleReport(), *more], self.setup.method.rule
        if has_users_code(rule) or any(link._rejects_rows for link in chain_of(rule)):
            recorders.append(Rejections(population))
        if monitoring.trace:
            recorders.append(Trace(population))
        if self.setup.diagnosed:
            every = max(1, self.setup.method.rounds // _SHARES_TAKEN)
            recorders.append(Influence(every if monitoring.diagnostics else None))
        return Rounds(population, self.server, link, recorders)

    def honest(self, index: int = 0, cohorts: int = 1) -> HonestClient:
        cohort = self.population.cohort(index, cohorts)
        if cohort not in self._cohorts:
            self._cohorts[cohort] = self.oracle.honest_client(cohort)
        return self._cohorts[cohort]

    @cached_property
    def byzantine(self) -> ByzantineClient:
        threat, places = self.setup.threat, range(self.population.poisons)
        return ByzantineClient(
            everyone=Members(places=places, roster=self.roster, half=self._half),
            teams=[self._team(index, group) for index, group in enumerate(threat.groups)],
            level=Level.resolve(threat.level),
        )

    def _personal_models(self) -> PersonalModels:
        task, seed, learner = self.setup.task, self.setup.seed, self.learner
        if task.kept:
            with seeded_for([task.model], seed, "model")():
                learner = replace(task, kept=frozenset()).build(seed, self.device)
            learner.training_data = self.roster.for_calibration
        start, layout = parameters_at(task.start, task.data, learner), task.model.layout(task.data)
        if not task.kept and (constraint := self.setup.method.constraint):
            start = constraint.project(start).to(start)  # as the first global model is
        first = Own(start, None if learner.buffers is None else learner.buffers.clone())
        return PersonalModels(learner, self.learner, layout, task.kept or layout.shapes, first)

    def _team(self, index: int, group: Group) -> Team:
        method, threat, attack, seed = (
            self.setup.method,
            self.setup.threat,
            group.attack,
            self.setup.seed,
        )
        is_data, floor = threat.level == "data", self.setup.task.model.gradient_floor
        # They train as the attack says, and keep their momentum, but skip `send`.
        local = method.local and attack.local_training(method.local)
        send = method.send if is_honest(attack, threat.level, threat.poison_data) else None
        theirs = replace(method, local=local, send=send)
        trainer = theirs.trainer(self.learner, self.setup.task.data, self.population.batch, seed)
        poison_data = threat.poison_data.replace(
            fixed=threat.poison_data.fixed or attack.fixes_data
        )
        members = Members(
            places=group.places,
            roster=self.roster,
            half=replace(self._half, trainer=trainer, sender=theirs.sender(seed)),
            poison_data=poison_data.on(self.setup.task.data),
            keeps_data=is_data or attack.fixes_data,
        )
        facts = PublicFacts(
            seed=int(numpy_stream(seed, "group of attackers", index).integers(2**62))
            if index
            else seed,
            task=self.setup.task,
            population=self.population,
            trainer=self._half.trainer,
            parts=self.parts,
            target=self._aim(group.target),
            gradient_floor=floor if is_data and floor != -math.inf else None,
            training=self._training_facts(),
        )
        held_anyway = is_data or self.population.compromised or threat.ever_behave
        return Team(
            attack=attack,
            members=members,
            facts=facts,
            oracle=self.oracle,
            holds_data=held_anyway or Knowledge.OWN_DATA in attack.knows,
            seeded=seeded_for(
                [attack, threat.poison_data, method.rule], facts.seed, "attack", self.device
            ),
        )

    def _training_facts(self) -> TrainingFacts:
        method, population = self.setup.method, self.population
        size, local = max(1, population.honest_data // (population.sources or 1)), method.local
        return TrainingFacts(
            rounds=method.rounds,
            last_attacked=population.attack_rounds[-1] if population.attack_rounds else 0,
            momentum=method.momentum,
            local=local,
            local_steps=local.steps_for(size, population.batch) if local else method.local_steps,
            optimizer=method.optimizer,
        )

    def _aim(self, target: Parameters | None) -> Tensor | None:
        return None if target is None else self.parameters_at(target)
