from torch import Tensor

from fedpoison.metrics.base import Metric, Snapshot
from fedpoison.metrics.error import Error
from fedpoison.metrics.subject import Subject
from fedpoison.models.linear.risk import Risk


class ExcessRisk(Metric):
    """The expected loss less the best predictor's, as a share of the untrained model's."""

    name, place, label = "excess_risk", 1, "excess risk, untrained = 1"
    is_loss = is_exact = True

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        setup = subject.setup
        return Risk.is_known(setup.task.data, setup.task.model) and not Error.suits(subject)

    def __init__(self, subject: Subject) -> None:
        setup = subject.setup
        risk = Risk.of(setup.task.data, setup.task.model, subject.learner.device)
        assert risk is not None
        self._risk = risk

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return self._risk.relative(snapshot.parameters)
