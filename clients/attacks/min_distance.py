from abc import abstractmethod
from typing import Annotated, Literal

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.gradients import Gradients
from fedpoison.settings import Word

Perturbation = Literal["deviation", "mean", "sign"]


def perturbation(honest: Gradients, kind: Perturbation) -> Tensor:
    """−σ, −μ or −sign(μ)."""
    if kind == "deviation":
        return -honest.deviation()
    return -honest.mean() if kind == "mean" else -honest.mean().sign()


class _WithinSpread(Attack):
    """μ + γ·p with the largest γ allowed, which is solved exactly.

    p is −σ, −μ or −sign(μ), as `direction` says. Shejwalkar and Houmansadr, 2021.
    """

    knows = Knowledge.HONEST_GRADIENTS
    direction: Annotated[Perturbation, Word] = "deviation"

    def gradients(self, view: View) -> Tensor:
        honest, mean = view.honest, view.honest.mean()
        direction = perturbation(honest, self.direction)
        if not direction.any():
            return mean
        unit = direction / direction.norm()
        return mean + self._reach(honest, mean, unit) * unit

    @abstractmethod
    def _reach(self, honest: Gradients, mean: Tensor, unit: Tensor) -> Tensor: ...


class MinMax(_WithinSpread):
    """Go as far from the honest mean as keeps every distance within the honest diameter."""

    name = "min-max"
    same_each_round = True

    def _reach(self, honest: Gradients, mean: Tensor, unit: Tensor) -> Tensor:
        ahead = honest.dots(unit) - mean @ unit
        room = (honest.pairwise().max() - honest.distances(mean).square()).clamp(min=0)
        return (ahead + (ahead.square() + room).sqrt()).min()


class MinSum(_WithinSpread):
    """Go as far as keeps the sum of squared distances within an honest row's.

    `within` names that row's sum: the largest, or the least as in the authors' code.
    """

    name = "min-sum"
    same_each_round = True
    within: Annotated[Literal["largest", "least"], Word] = "largest"

    def _reach(self, honest: Gradients, mean: Tensor, unit: Tensor) -> Tensor:
        # Any point's sum is the mean's, plus n times its own squared distance from the mean.
        distances = honest.distances(mean)
        return distances.max() if self.within == "largest" else distances.min()
