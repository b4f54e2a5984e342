from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.gradients.spectrum import top_variance
from fedpoison.strategies.selection import lowest


class Mimic(Attack):
    """Copy the honest row that lies farthest along the direction of most variance.

    The direction is this round's, and exact. Karimireddy et al., 2022.
    """

    name = "mimic"
    knows = Knowledge.HONEST_GRADIENTS

    def gradients(self, view: View) -> Tensor:
        honest = view.honest
        _, projections = top_variance(honest.pairwise(), honest.equal_weights())
        return honest.row(int(lowest(-projections, 1, honest).argmax()))
