from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.magnitudes import balanced
from fedpoison.strategies.context import Context
from fedpoison.strategies.prerule import PreRule


class ARC(PreRule):
    """Before a rule: clip the ⌊2f(n − f)/n⌋ longest rows to the length of the next.

    Needs 2f < n. Allouah et al., 2025.
    """

    name = "arc"
    same_each_round = True

    def prepare(self, gradients: Gradients, context: Context) -> tuple[Gradients, Tensor]:
        n, f, scaled = len(gradients), self.tolerated, balanced(gradients)
        units = scaled.relative_units()
        norms = units * scaled.norms
        radius = norms.kthvalue(n - 2 * f * (n - f) // n).values
        factors = (radius / scaled.norms * (scaled.units / units)).where(
            norms > radius, scaled.units
        )
        return scaled.rows.scaled(factors), factors / scaled.units
