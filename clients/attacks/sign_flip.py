from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View


class SignFlip(Attack):
    """Send the opposite of the honest mean."""

    name = "sign-flip"
    same_each_round = True
    knows = Knowledge.HONEST_GRADIENTS

    def gradients(self, view: View) -> Tensor:
        return -view.honest.mean()
