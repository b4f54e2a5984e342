"""What only a simulation or a server can work out: gradients that no client was asked for."""

from functools import cached_property

from torch import Tensor

from fedpoison.data.local_data import LocalData, PerSource
from fedpoison.engines.roster import Roster
from fedpoison.experiment import Experiment
from fedpoison.gradients import Gradients
from fedpoison.models.parameters import parameters_at, with_true_model
from fedpoison.strategies import Context
from fedpoison.training.trainer import Trainer


class Oracle:
    """It refers to nothing that holds it, so a run's data are freed as soon as the run ends."""

    def __init__(self, experiment: Experiment, roster: Roster, trainer: Trainer) -> None:
        e = self._experiment = experiment
        self._roster, self._trainer = roster, trainer
        self.rule, self.ridge = e.rule, e.amount(e.ridge)
        known = with_true_model(e.data, e.model)
        self.true_model = parameters_at("true", e.data, trainer.learner) if known else None

    def honest_at(self, parameters: Tensor) -> Gradients:
        """What each honest participant would send from all of its data, without momentum."""
        return self._trainer.train(parameters, 1, self._all_data).rows

    def context(self, parameters: Tensor, round: int) -> Context:
        """A server that has data takes the same local steps on them as a client does."""
        own, gradient = self._server_data, None
        if own is not None:
            gradient = self._trainer.train(parameters, round, own).rows.row(0)
        return Context(seed=self._experiment.seed, round=round, server_gradient=gradient)

    @cached_property
    def _server_data(self) -> LocalData | None:
        if not (count := self.rule.server_data):
            return None
        samples = self._roster.draw(count, "server's data")
        return PerSource(self._trainer.learner.encode(samples), [count])

    @cached_property
    def _all_data(self) -> LocalData:
        return self._roster.honest(self._roster.cohort(0, 1), self._trainer.learner, batched=False)
