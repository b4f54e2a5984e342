from statistics import NormalDist

from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View


class ALIE(Attack):
    """A little is enough: send the honest mean plus `scale` sample deviations, by coordinate.

    By default scale = −z, as in the authors' code. z = Φ⁻¹((n − f − s)/(n − f)), where
    s = ⌊n/2⌋ + 1 − f honest rows must be won over, and at least one. With 2 attackers among 20,
    z is 0 and there is no attack: give a `scale` then. Baruch et al., 2019.
    """

    name = "alie"
    same_each_round = True
    knows = Knowledge.HONEST_GRADIENTS
    scale: float | None = None

    def gradients(self, view: View) -> Tensor:
        scale, honest = self.scale, len(view.honest)
        if scale is None:
            won = max(1, (honest + view.poisons) // 2 + 1 - view.poisons)
            scale = -NormalDist().inv_cdf(1 - won / honest) if won < honest else 0.0
            if not scale:
                view.withhold()
        return view.honest.mean() + scale * view.honest.deviation()
