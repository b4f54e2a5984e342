"""Rows of any size that a float64 can hold, as rows of a size that formulas can take.

Attackers choose their rows, so a norm may overflow and a weight may vanish. Units are powers of
two, which change no digit. The CPU skips them for ordinary rows. A device always takes them in
float64, since asking whether it must would mean waiting.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.support.backends import backend

FAR = 2.0**200  # ordinary norms are within this factor of 1, as those of all float32 rows are


class Balanced(NamedTuple):
    """Row i of some gradients is `units[i]` times row i of `rows`, whose norm is ordinary."""

    rows: Gradients
    units: Tensor
    norms: Tensor  # of `rows`

    def relative_units(self) -> Tensor:
        """`units` over one number, so that their products with `norms` are finite."""
        return self.units / (self.units.max() / 2.0**1022 * linalg.HEADROOM).clamp(min=1)

    @property
    def lengths(self) -> Tensor:
        """The originals' norms, which may be infinite."""
        return self.units * self.norms

    def clipping(self, radius: float | Tensor) -> Tensor:
        """What each of `rows` is multiplied by, to give the original clipped to `radius`."""
        return self.units.fmin(radius / self.norms)  # not 0/0

    def seen_from(self, unit: Tensor) -> tuple[Gradients, Tensor]:
        """The originals over `unit`, and by how much each was shortened beyond that.

        A row past FAR is brought back to FAR: from near the origin, its direction is the same.
        """
        factors = (self.units / unit).minimum(FAR / self.norms.clamp(min=1 / FAR))
        return self.rows.scaled(factors), (factors * unit / self.units).clamp(max=1)


def balanced(gradients: Gradients) -> Balanced:
    """`rows` is the very object that was given, if no row needs another unit."""
    norms = gradients.norms()
    if gradients.dtype == torch.float64:
        extreme = (norms > FAR) | ((norms < 1 / FAR) & (norms > 0))
        if not backend(norms).reads_freely or extreme.any():
            units = linalg.power_of_two(norms).where(extreme, 1)
            rows = gradients.scaled(1 / units)
            return Balanced(rows, units, rows.norms())
    return Balanced(gradients, torch.ones_like(norms), norms)


def separations(gradients: Gradients) -> Tensor:
    """The distance between each two rows, (n, n), over one number that keeps their sums finite."""
    if gradients.dtype != torch.float64:
        return gradients.pairwise(squared=False)
    if backend(gradients.device).reads_freely:
        distances = gradients.pairwise(squared=False)
        if distances.max() < linalg.LARGEST / linalg.HEADROOM:
            return distances
    return gradients.with_headroom().pairwise(squared=False)
