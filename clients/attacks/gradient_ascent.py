import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.settings import NonNegative


class GradientAscent(Attack):
    """Send the opposite of the honest mean, much enlarged.

    Its entries have a root mean square of `scale`. Hoang, 2024, §4.2, which gives no size.
    """

    name = "gradient-ascent"
    same_each_round = True
    knows = Knowledge.HONEST_GRADIENTS
    scale: NonNegative = 1000.0

    def gradients(self, view: View) -> Tensor:
        mean = view.honest.mean()
        size = mean.square().mean().sqrt().clamp(min=torch.finfo(mean.dtype).tiny)
        return -self.scale * (mean / size)
