from torch import Tensor

from fedpoison.data.synthetic.gaussian import Gaussian
from fedpoison.metrics.base import Metric, Snapshot
from fedpoison.metrics.subject import Subject
from fedpoison.models import LinearRegression, LogisticRegression


class Error(Metric):
    """The expected loss on a new datum, in closed form."""

    name, place, label = "error", 0, "statistical error"
    is_loss = is_exact = is_cheap = True

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        setup = subject.setup
        solved = isinstance(setup.task.model, LinearRegression | LogisticRegression)
        return solved and isinstance(setup.task.data, Gaussian)

    def __init__(self, subject: Subject) -> None:
        data, learner = subject.setup.task.data, subject.learner
        assert isinstance(data, Gaussian)
        self._error = data.error_of(learner.dim, learner.device)

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return self._error(snapshot.parameters)
