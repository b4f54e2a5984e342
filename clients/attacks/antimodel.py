from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.settings import NonNegative


class Antimodel(Attack):
    """Push the model straight away from the true one.

    Sends scale·(β − α). Hoang, 2024, §4.1.
    """

    name = "antimodel"
    same_each_round = True
    knows = Knowledge.TRUE_MODEL
    scale: NonNegative = 1000.0

    def gradients(self, view: View) -> Tensor:
        return self.scale * (view.true_model - view.parameters)
