from torch import Tensor

from fedpoison.metrics.base import Metric, Snapshot


class Loss(Metric):
    """The mean loss on held-out data."""

    name, place, label = "loss", 20, "test loss"
    is_loss = needs_test_set = on_validation = True

    def __call__(self, snapshot: Snapshot) -> Tensor:
        return snapshot.predictions.loss()
