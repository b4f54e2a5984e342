"""What only a simulation or a server can work out: gradients that no client was asked for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from fedpoison.algorithms.parts import Part
from fedpoison.algorithms.server import Server
from fedpoison.clients.hosts.honest import HonestClient, SourceHalf
from fedpoison.data.local_data import LocalData, PerSource
from fedpoison.models.parameters import parameters_at, with_true_model
from fedpoison.population.plan import Senders
from fedpoison.population.roster import Roster
from fedpoison.rounds.evaluator import ServerEvaluator
from fedpoison.rounds.round import LocalLink, Rounds, Turnout
from fedpoison.run_setup import Setup
from fedpoison.strategies import Context, Needs
from fedpoison.support.streams import numpy_stream
from fedpoison.training.memory import Memory
from fedpoison.training.reply import Broadcast, Reply


class Oracle:
    """It refers to nothing that holds it, so a run's data are freed as soon as the run ends."""

    def __init__(self, setup: Setup, roster: Roster, half: SourceHalf) -> None:
        self._setup, self._roster, self._half = setup, roster, half
        self._learner, self._task, self._shapes = (
            half.trainer.learner,
            setup.task,
            setup.task.shapes,
        )
        self.rule, self.ridge = setup.method.rule, setup.method.ridge
        known = with_true_model(setup.task.data, setup.task.model)
        self.true_model = parameters_at("true", setup.task.data, self._learner) if known else None

    def server(self, start: Tensor, parts: Mapping[str, Part]) -> Server:
        return Server(self._setup.method, start, parts, self.context, self._roster.population)

    def honest_client(self, cohort: range) -> HonestClient:
        """A new one, which remembers nothing."""
        data = self._roster.honest_data(cohort, self._learner)
        return HonestClient(self._half, cohort, self._roster.honest.at(cohort), data)

    def honest_at(self, parameters: Tensor, round: int = 1, *, whole: bool = False) -> Reply:
        """What all the honest would send from all of their data, if training began at this model.

        An update depends on its batches and its rate, so under `local` they are this round's. There
        is no momentum or `send`, and the loss is reported only in a `whole` reply.
        """
        half = self._half if whole else replace(self._half, reports_loss=False)
        broadcast = self._first(parameters, round if self._setup.method.local else 1)
        honest, present = self._roster.honest, self._roster.population.honest
        return half.trained(half.sources(honest, self._all_data, present, Memory(), broadcast))

    def clean_run(self, same_start: bool) -> Tensor:
        """The model that the honest alone would train.

        An untrained start is another seed's, unless it is to be the same.
        """
        task, population = self._task, self._roster.population
        start = parameters_at(task.start, task.data, self._learner)
        if task.start == "untrained" and not same_start:
            seed = int(numpy_stream(self._setup.seed, "attackers' start").integers(2**31))
            start = task.build(seed, self._learner.device).initial_parameters()
        server = self.server(start, self._setup.method.parts)
        # No attacker is there, so f may fall as far as the rule needs.
        turnout = Turnout(faulty=population.poisons)
        link = LocalLink(self.honest_client(range(population.size)), turnout=turnout)
        rounds = Rounds(population, server, link)
        for round in range(1, self._setup.method.rounds + 1):
            if (norm := rounds.play(round).get("aggregate_norm")) is not None:
                server.norms.append(float(norm))
        return server.parameters

    def context(self, parameters: Tensor, round: int) -> Context:
        gradient = None
        if self._server_as_source is not None:
            half, sender, data = self._server_as_source
            sources = half.sources(sender, data, None, Memory(), self._first(parameters, round))
            gradient = half.trained(sources).rows.row(0)
        return Context(
            seed=self._setup.seed,
            round=round,
            server_gradient=gradient,
            parameters=parameters,
            shapes=self._shapes,
            rate=self._half.trainer.row_rate,
            evaluate=self._evaluator,
        )

    def _first(self, parameters: Tensor, round: int) -> Broadcast:
        algorithm = self._half.algorithm
        return Broadcast(round, parameters, algorithm.broadcast(algorithm.start(parameters)))

    @cached_property
    def _evaluator(self) -> ServerEvaluator:
        learner, count = self._learner, self.rule.server_data
        samples = learner.encode(self._roster.draw(count, "server's data")) if count else None
        return ServerEvaluator(learner, self._task.data, samples)

    @cached_property
    def _server_as_source(self) -> tuple[SourceHalf, Senders, LocalData] | None:
        """For its gradient, by as many local steps as an average source takes.

        A rule that evaluates models is spared that.
        """
        if (samples := self._evaluator.samples) is None or Needs.EVALUATE in self.rule.needs:
            return None
        method, population = self._setup.method, self._setup.population
        if local := method.local:
            steps = local.steps_for(population.honest_data // population.size, population.batch)
            method = replace(method, local=local.replace(epochs=None, steps=steps))
        trainer = method.trainer(self._learner, self._task.data, None, self._setup.seed)
        first = self._roster.honest.at(range(1))
        sender = Senders(np.array([population.total]), first.ids, first.sizes * 0 + len(samples))
        data = PerSource(samples, [len(samples)], kind="server's")
        return replace(self._half, trainer=trainer, reports_loss=False), sender, data

    @cached_property
    def _all_data(self) -> LocalData:
        everyone, batched = range(self._setup.population.size), self._setup.method.local is not None
        return self._roster.honest_data(everyone, self._learner, batched=batched)
