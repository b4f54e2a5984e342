from torch import Tensor

from fedpoison.data import Samples
from fedpoison.metrics.base import Metric, Snapshot
from fedpoison.metrics.subject import Subject
from fedpoison.settings.plugins import blamed


class AttackSuccess(Metric):
    """The accuracy on the data that an attack wants the model to get its way."""

    name, place = "attack_success", 50
    is_share = True

    @classmethod
    def of(cls, subject: Subject) -> Metric | None:
        e = subject.experiment
        if e.attack is None or not e.attack.defines("success_set"):
            return None
        with blamed(e.attack, "before training"):
            samples = e.attack.success_set(subject.raw_test.copy(), e.data)
            return cls(subject, subject.learner.encode(samples)) if samples else None

    def __init__(self, subject: Subject, samples: Samples) -> None:
        self._samples = samples

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return snapshot.learner.predict(snapshot.parameters, self._samples).accuracy()
