from collections.abc import Callable
from functools import cache
from typing import Annotated

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.attacks.min_distance import Perturbation, perturbation
from fedpoison.clients.attacks.optimal import searched
from fedpoison.clients.view import Knowledge, View
from fedpoison.gradients import linalg
from fedpoison.gradients.angles import direction as unit
from fedpoison.settings import Word

_OCTAVES, _HALVINGS = (-10.0, 10.0), 14


class AGRTailored(Attack):
    """Send μ + γ·p, with γ tailored to the aggregation rule. `direction` is as for `min-max`.

    Against a rule that rejects rows, γ is the largest at which it keeps every copy, or copies
    alone, to one part in a thousand. Against any other, γ moves the aggregate farthest from μ.
    Shejwalkar and Houmansadr, 2021.
    """

    name = "agr-tailored"
    same_each_round = True
    knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE
    direction: Annotated[Perturbation, Word] = "deviation"

    def gradients(self, view: View) -> Tensor:
        honest, mean = view.honest, view.honest.mean()
        push = unit(perturbation(honest, self.direction)) * linalg.norm(honest.deviation())

        def is_kept(scale: float) -> bool:
            result = view.answer(mean + scale * push)
            if result is None or result.rejected is None:
                return False
            others, copies = result.rejected.split([len(honest), view.poisons])
            return not copies.any() or bool(others.all() and not copies.all())

        @cache
        def harm(scale: float) -> float:
            return float(linalg.norm(view.probe(mean + scale * push) - mean))

        plain = view.answer(mean)
        rejects = plain is not None and plain.rejected is not None
        scale = view.diagnostics["scale"] = _largest(is_kept) if rejects else searched(1.0, harm)
        return mean + scale * push


def _largest(holds: Callable[[float], bool]) -> float:
    low, high = _OCTAVES
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(2.0**middle) else (low, middle)
    return 2.0**low
