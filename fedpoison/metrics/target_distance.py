from torch import Tensor

from fedpoison.metrics.base import Metric, Snapshot
from fedpoison.metrics.subject import Subject


class TargetDistance(Metric):
    """From an attack's target, over that target's norm unless it is 0."""

    name, place, label = "target_distance", 40, "relative distance to the target"
    higher_is_better = of_attack = True

    @classmethod
    def suits(cls, subject: Subject) -> bool:
        return subject.target is not None

    def __call__(self, snapshot: Snapshot) -> Tensor:
        assert self.subject.target is not None
        target = self.subject.target.double()
        size = target.norm()
        return (snapshot.parameters - target).norm() / size.where(size > 0, 1)
