from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.settings import PositiveCount
from fedpoison.training.send.base import Compression, Payload


class Quantize(Compression):
    """Round each coordinate at random to one of evenly spaced levels, so that its mean is kept.

    The levels run between ± the largest size in the row. There are 2^`bits` − 1, so that 0 is one
    of them, or with one bit only those two. Alistarh et al., 2017.
    """

    name = "quantize"
    bits: Annotated[PositiveCount, Field(le=24)] = 8

    @model_validator(mode="after")
    def _loses_less_than_it_sends(self) -> Self:
        if self.error_feedback and self.bits == 1:
            raise ConfigError("one bit loses more than it sends, so error_feedback would diverge")
        return self

    def compressed(self, row: Tensor, generator: torch.Generator) -> Tensor:
        peak = row.abs().max().double()
        shares, steps = row / peak.where(peak > 0, 1), max(1, 2**self.bits - 2)
        lots = torch.rand(len(row), generator=generator, dtype=torch.float64).to(row.device)
        levels = ((shares.double() + 1) * (steps / 2) + lots).floor_().clamp_(max=steps)
        return ((levels - steps / 2) / (steps / 2) * peak).to(row)

    def payload(self, given: Payload, dense: Payload) -> Payload:
        keeps_zeros = self.bits > 1 and not self.error_feedback
        values, _, extra_bits = given if keeps_zeros else dense
        return Payload(values, self.bits, extra_bits + dense.bits)
