import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import View
from fedpoison.settings import NonNegative


class Gaussian(Attack):
    """Send independent normal noise, with a deviation of `scale`."""

    name = "gaussian"
    scale: NonNegative = 1.0

    def gradients(self, view: View) -> Tensor:
        return self.scale * torch.randn(
            view.poisons, len(view.parameters), generator=view.generator
        )
