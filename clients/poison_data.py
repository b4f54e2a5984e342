"""The attackers' data: how many, within which bounds, and how often they are chosen."""

import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.bounds import Bounds
from fedpoison.models import Model
from fedpoison.models.base import Learner
from fedpoison.settings import PositiveCount

_ROUNDING = 1e-6


class PoisonData(Bounds):
    """`fixed` poisons are chosen once, and others again in each round.

    `size` is the number of data that each poisoned source holds.
    """

    fixed: bool = False
    size: PositiveCount | None = None

    @classmethod
    def label(cls) -> str:
        return "poison_data"

    @property
    def bounds_or_fixes(self) -> bool:
        return bool(self.box or self.ball or self.fixed)


def realise(
    wanted: Tensor, parameters: Tensor, model: Model, learner: Learner, width: int, bounds: Bounds
) -> tuple[Samples, dict[str, Tensor]]:
    """A datum for each wanted gradient, and how far their gradients are from those."""
    wanted, parameters = wanted.double(), parameters.double()
    found = model.invert(parameters, wanted, bounds)
    inputs = torch.nn.functional.pad(found.inputs, (0, width - found.inputs.shape[1]))
    samples = Samples(bounds.project(inputs), found.labels)

    got = learner.gradients(parameters.to(learner.dtype), learner.encode(samples)).dense()
    gaps, sizes = (got - wanted).norm(dim=1), wanted.norm(dim=1)
    # A residual is a difference of scores, so its rounding does not shrink with the gradient.
    noise = 8 * torch.finfo(learner.dtype).eps * (sizes + parameters.norm())
    missed = ~(gaps <= _ROUNDING * sizes + noise)
    return samples, {
        "unrealised": missed.double().mean(),
        "inversion_error": (gaps / sizes.where(sizes > 0, 1)).max(),
    }
