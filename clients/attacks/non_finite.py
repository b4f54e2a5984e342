from typing import Annotated, Literal

import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import View
from fedpoison.settings import Word


class NonFinite(Attack):
    """Send NaN or an infinity in every coordinate."""

    name = "non-finite"
    same_each_round = True
    value: Annotated[Literal["nan", "inf", "-inf"], Word] = "nan"

    def gradients(self, view: View) -> Tensor:
        return torch.full_like(view.parameters, float(self.value))
