"""Ditto: a model for each source, held near the global one."""

from torch import Tensor

from fedpoison.algorithms.base import Algorithm
from fedpoison.algorithms.sources import Sources
from fedpoison.settings import NonNegative


class Ditto(Algorithm):
    """FedAvg trains the global model w, and each source also trains a model v of its own.

    It does so by the same recipe, on its loss plus `strength`/2·‖v − w‖². At 0 it trains alone.
    Li et al., 2021.
    """

    name = "ditto"
    strength: NonNegative = 0.1

    def personalise(self, sources: Sources) -> Tensor:
        own = sources.own
        return own.sub_(sources.train(start=own, proximal=self.strength))
