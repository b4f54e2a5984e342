"""A run's metrics."""

from functools import cached_property

from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.gaussian import Gaussian
from fedpoison.engines.roster import Roster
from fedpoison.experiment import Experiment
from fedpoison.models import LinearRegression, LogisticRegression
from fedpoison.models.base import Learner
from fedpoison.models.risk import Risk
from fedpoison.settings.plugins import blamed

_EVALUATIONS = 20
_DRAWN_TEST = 4000


class Evaluation:
    def __init__(
        self, experiment: Experiment, learner: Learner, roster: Roster, target: Tensor | None
    ) -> None:
        self._experiment, self._learner, self._roster = experiment, learner, roster
        self._target = target
        data, model = experiment.data, experiment.model
        self._error, self._risk = None, None
        if isinstance(data, Gaussian) and isinstance(model, LinearRegression | LogisticRegression):
            self._error = data.error_of(learner.dim, learner.device)
        else:
            self._risk = Risk.of(data, model, learner.device)

    @property
    def every(self) -> int:
        """The exact error costs next to nothing, and a pass over held-out data does not."""
        e = self._experiment
        cheap = self._error and not e.validation
        return e.evaluate_every or (1 if cheap else max(1, e.rounds // _EVALUATIONS))

    def __call__(self, parameters: Tensor) -> dict[str, Tensor]:
        if self._error:
            metrics = {"error": self._error(parameters)}
        elif self._risk:
            metrics = {"excess_risk": self._risk.relative(parameters)}
        else:
            metrics = self._learner.evaluate(parameters, self._test)
        if self._experiment.validation:
            held_out = self._learner.evaluate(parameters, self._validation)
            metrics |= {f"validation_{name}": value for name, value in held_out.items()}
        if self._target is not None:
            target = self._target.double()
            size = target.norm()
            metrics["target_distance"] = (parameters - target).norm() / size.where(size > 0, 1)
        if self._success is not None:
            metrics["attack_success"] = self._learner.evaluate(parameters, self._success)[
                "accuracy"
            ]
        return metrics

    @cached_property
    def _raw_test(self) -> Samples:
        e = self._experiment
        return self._roster.dataset.test or e.data.draw(_DRAWN_TEST, e.seed, "test")

    @cached_property
    def _test(self) -> Samples:
        return self._learner.encode(self._raw_test)

    @cached_property
    def _validation(self) -> Samples:
        e = self._experiment
        if e.honest_data == e.data.count:
            return self._learner.encode(e.data.draw(e.validation, e.seed, "validation"))
        return self._learner.encode(self._roster.dataset.train.part(e.honest_data, e.data.count))

    @cached_property
    def _success(self) -> Samples | None:
        e = self._experiment
        if e.attack is None or not e.attack.defines("success_set"):
            return None
        with blamed(e.attack, "before training"):
            samples = e.attack.success_set(self._raw_test.copy(), e.data)
            return self._learner.encode(samples) if samples else None
