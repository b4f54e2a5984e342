"""What only a simulation or a server can work out: gradients that no client was asked for."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedpoison.algorithms.server import Server
from fedpoison.clients.hosts.honest import HonestClient
from fedpoison.data.local_data import LocalData, PerSource
from fedpoison.experiment import Experiment
from fedpoison.gradients import Gradients
from fedpoison.models.parameters import parameters_at, with_true_model
from fedpoison.population.roster import Roster
from fedpoison.rounds.evaluator import ServerEvaluator
from fedpoison.strategies import Context, Needs
from fedpoison.support.streams import numpy_stream
from fedpoison.training.momentum import Momentum
from fedpoison.training.reply import Reply
from fedpoison.training.send import Sender
from fedpoison.training.trainer import Trainer
from fedpoison.training.updates import UpdateTrainer


class Oracle:
    """It refers to nothing that holds it, so a run's data are freed as soon as the run ends."""

    def __init__(self, experiment: Experiment, roster: Roster, trainer: Trainer) -> None:
        e = self._experiment = experiment
        self._roster, self._trainer = roster, trainer
        self.rule, self.ridge = e.rule, e.amount(e.ridge)
        self._shapes = e.model.layout(e.data).of_a_row
        known = with_true_model(e.data, e.model)
        self.true_model = parameters_at("true", e.data, trainer.learner) if known else None

    def honest_at(self, parameters: Tensor, round: int = 1) -> Gradients:
        """What each honest participant would send from all of its data, without momentum or `send`.

        An update depends on its batches and its rate, so under `local` they are this round's.
        """
        round = round if self._experiment.local else 1
        honest = self._roster.attendance.honest
        return self._trainer.train(parameters, round, self._all_data, honest).rows

    def clean_run(self, same_start: bool) -> Tensor:
        """The model that the honest alone would train.

        An untrained start is another seed's, unless it is to be the same.
        """
        e, learner = self._experiment, self._trainer.learner
        start = parameters_at(e.start, e.data, learner)
        if e.start == "untrained" and not same_start:
            seed = int(numpy_stream(e.seed, "attackers' start").integers(2**31))
            other = e.model.build(e.data, seed, learner.dtype, learner.device, e.model_options)
            start = other.initial_parameters()
        server = Server(
            self.rule,
            e.optimizer,
            start,
            rounds=e.rounds,
            ridge=self.ridge,
            constraint=e.constraint,
            context=self.context,
            diagnose=False,
        )
        server.faulty = e.poisons  # no attacker is there, so f may fall as far as the rule needs
        honest = self.honest_client(self._roster.cohort(0, 1))
        for round in range(1, e.rounds + 1):
            rows = honest.reply(server.parameters, round).rows
            reply = Reply(rows, sizes=self.honest_sizes(round), ids=self.honest_aliases(round))
            if (norm := server.step(reply, None, round).get("aggregate_norm")) is not None:
                server.norms.append(float(norm))
        return server.parameters

    def honest_client(self, cohort: range) -> HonestClient:
        """A new one, with no state."""
        return HonestClient(
            cohort=cohort,
            data=self._roster.honest(cohort, self._trainer.learner),
            attendance=self._roster.attendance,
            trainer=self._trainer,
            momentum=Momentum(self._experiment.momentum),
            sender=Sender(self._experiment.send, self._experiment.seed),
        )

    def honest_sizes(self, round: int | None) -> Tensor:
        """The counts of data behind a round's honest rows, or with None behind all."""
        attendance = self._roster.attendance
        if round is not None and attendance.pool:
            return self._sizes[: attendance.pool.size]
        present = attendance.honest if round is None else attendance.sources(round)[0]
        return self._sizes if present is None else self._sizes[torch.from_numpy(present)]

    def honest_aliases(self, round: int | None) -> Tensor:
        """What a rule knows the senders of those rows as."""
        attendance = self._roster.attendance
        drawn = round and (attendance.pool or attendance.varies)
        present = attendance.honest_ids(round) if round and drawn else attendance.honest
        return self._everyone_s if present is None else self._aliases[torch.from_numpy(present)]

    def attackers_aliases(self, round: int | None) -> Tensor:
        attendance = self._roster.attendance
        if round is None or not attendance.draws_attackers:
            return self._attackers
        return self._aliases[torch.from_numpy(attendance.attackers_in(round))]

    def context(self, parameters: Tensor, round: int) -> Context:
        """A server that has data takes as many local steps on them as an average client does."""
        own, gradient = self._server_data, None
        if own is not None:
            gradient = self._server_s_trainer.train(parameters, round, own).rows.row(0)
        return Context(
            seed=self._experiment.seed,
            round=round,
            server_gradient=gradient,
            parameters=parameters,
            shapes=self._shapes,
            rate=self._trainer.row_rate,
            evaluate=self._evaluator,
        )

    @cached_property
    def _aliases(self) -> Tensor:
        return torch.from_numpy(self._roster.attendance.aliases).to(self._trainer.learner.device)

    @cached_property
    def _everyone_s(self) -> Tensor:
        return self._aliases[: self._roster.participants]

    @cached_property
    def _attackers(self) -> Tensor:
        return self._aliases[torch.from_numpy(self._roster.attendance.attackers)]

    @cached_property
    def _evaluator(self) -> ServerEvaluator:
        learner, count = self._trainer.learner, self.rule.server_data
        samples = learner.encode(self._roster.draw(count, "server's data")) if count else None
        return ServerEvaluator(learner, self._experiment.data, samples)

    @cached_property
    def _sizes(self) -> Tensor:
        e, roster = self._experiment, self._roster
        sizes = [len(share) for share in roster.shares] if e.sources else np.ones(e.honest_data)
        return torch.tensor(sizes, dtype=torch.float64).to(self._trainer.learner.device)

    @cached_property
    def _server_s_trainer(self) -> Trainer:
        e, trainer = self._experiment, self._trainer
        if not isinstance(trainer, UpdateTrainer):
            return trainer
        steps = trainer.local.steps_for(e.honest_data // self._roster.participants, e.batch)
        return replace(trainer, local=trainer.local.replace(epochs=None, steps=steps))

    @cached_property
    def _server_data(self) -> LocalData | None:
        """For its gradient, which a rule that evaluates models is spared."""
        if (samples := self._evaluator.samples) is None or Needs.EVALUATE in self.rule.needs:
            return None
        return PerSource(samples, [len(samples)], kind="server's")

    @cached_property
    def _all_data(self) -> LocalData:
        everyone, batched = self._roster.cohort(0, 1), self._experiment.local is not None
        return self._roster.honest(everyone, self._trainer.learner, batched=batched)
