from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.settings import NonNegative


class IPM(Attack):
    """Inner product manipulation: send −scale times the honest mean.

    Xie et al., 2019, where the scale is ε. Libraries take 0.1, 1 or 2 by default.
    """

    name = "ipm"
    same_each_round = True
    knows = Knowledge.HONEST_GRADIENTS
    scale: NonNegative = 2.0

    def gradients(self, view: View) -> Tensor:
        return -self.scale * view.honest.mean()
