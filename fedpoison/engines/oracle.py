"""What only a simulation or a server can work out: gradients that no client was asked for."""

from functools import cached_property, partial

from torch import Tensor

from fedpoison.data.local_data import Batch, LocalData
from fedpoison.engines.roster import Roster
from fedpoison.experiment import Experiment
from fedpoison.gradients import Gradients
from fedpoison.strategies import Context
from fedpoison.training.trainer import Trainer


class Oracle:
    """It refers to nothing that holds it, so a run's data are freed as soon as the run ends."""

    def __init__(self, experiment: Experiment, roster: Roster, trainer: Trainer) -> None:
        self._experiment, self._roster, self._trainer = experiment, roster, trainer

    def honest_at(self, parameters: Tensor) -> Gradients:
        """What each honest participant would send from all of its data, without momentum."""
        return self._trainer.gradients(parameters, 1, partial(self._all_data.at, present=None))

    def context(self, parameters: Tensor, round: int) -> Context:
        """A server that has data takes the same local steps on them as a client does."""
        own, gradient = self._server_data, None
        if own is not None:
            gradient = self._trainer.gradients(parameters, round, lambda step: own).row(0)
        return Context(seed=self._experiment.seed, round=round, server_gradient=gradient)

    @cached_property
    def _server_data(self) -> Batch | None:
        if not (count := self._experiment.rule.server_data):
            return None
        samples = self._roster.draw(count, "server's data")
        return Batch(self._trainer.learner.encode(samples), [count])

    @cached_property
    def _all_data(self) -> LocalData:
        return self._roster.honest(self._roster.cohort(0, 1), self._trainer.learner, batched=False)
