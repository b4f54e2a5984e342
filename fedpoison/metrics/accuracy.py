from torch import Tensor

from fedpoison.metrics.base import Metric, Snapshot
from fedpoison.metrics.subject import Subject
from fedpoison.models import ReLU
from fedpoison.run_setup import Setup


class Accuracy(Metric):
    """The share of held-out labels that are predicted."""

    name, place, label = "accuracy", 30, "test accuracy"
    higher_is_better = is_share = is_headline = needs_test_set = on_validation = True

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return subject.learner.classifies

    @classmethod
    def why_not(cls, setup: Setup) -> str | None:
        return None if setup.task.data.classes else "the labels are real numbers"

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return snapshot.predictions.accuracy()


class ClassificationError(Metric):
    """One less the accuracy: what counts for a ReLU, whose loss is least at zero."""

    name, place = "classification_error", 10
    needs_test_set = on_validation = True

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return isinstance(subject.setup.task.model, ReLU)

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return 1 - snapshot.predictions.accuracy()
