"""Steps that many defences share: tell the typical rows, clip and average them, and add noise."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.magnitudes import Balanced
from fedpoison.settings import Positive
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate
from fedpoison.strategies.rules.mean import shares

Share = Annotated[Positive, Field(le=1)]

_ROUNDING = 1e-12


def median(values: Tensor) -> Tensor:
    """Of an even count, the midpoint. `Tensor.median` gives the lower of the two."""
    ordered = values.sort().values
    return ordered[(len(values) - 1) // 2] / 2 + ordered[len(values) // 2] / 2


def completed(numbers: Tensor, trusted: Tensor) -> Tensor:
    """Finite numbers: NaN stands for the median of the `trusted` ones, or for 0 if none is left."""
    known = trusted[~trusted.isnan()].nan_to_num()
    return numbers.nan_to_num(float(median(known)) if len(known) else 0.0)


def typical(values: Tensor, deviations: float) -> Tensor:
    """Which are under so many population deviations from the median. If all are equal, all are."""
    values = values / linalg.power_of_two(values.abs().max())
    gaps = (values - median(values)).abs()
    # Of two rows, each is exactly one deviation away, and rounding must not decide.
    return (gaps <= _ROUNDING) | (gaps + _ROUNDING < deviations * values.std(correction=0))


def shares_among(kept: Tensor, sizes: Tensor | None = None) -> Tensor:
    """Weights on the kept rows that sum to 1, by their sizes if any has one. Zeros if none is."""
    counted = kept.double()
    if sizes is not None:
        counted = counted * shares(sizes * counted)
    return counted / counted.sum().clamp(min=linalg.TINY)


def clipped_mean(
    scaled: Balanced, radius: float | Tensor, kept: Tensor, sizes: Tensor | None = None
) -> Aggregate:
    """Of the kept rows. The others are rejected."""
    weights = scaled.clipping(radius) * shares_among(kept, sizes)
    vector = linalg.saturated(scaled.rows.weighted_sum(weights))
    return Aggregate(vector, weights=weights / scaled.units, rejected=~kept)


def noisy(result: Aggregate, deviation: float | Tensor, context: Context) -> Aggregate:
    """With Gaussian noise in each coordinate, after which it is no weighted sum of the rows."""
    noise = torch.randn(len(result.vector), generator=context.generator, dtype=torch.float32)
    vector = noise.to(result.vector.device, torch.float64).mul_(deviation).add_(result.vector)
    return replace(result, vector=linalg.saturated(vector), weights=None)
