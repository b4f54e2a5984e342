"""Clipping and Gaussian noise, and the differential privacy that they give together."""

import math
from itertools import pairwise
from typing import Annotated, Any

import torch
from pydantic import Field
from scipy.special import ndtri
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.settings import NonNegative, Positive, chain_of
from fedpoison.training.send.base import Payload, Send

DELTA = 1e-5
_LARGEST_SOLVED = 400  # Opacus looks for ε under 500


class Clip(Send):
    """Shorten the row to a norm of at most `radius`."""

    name = "clip"
    radius: Positive = 1.0

    def apply(self, row: Tensor, state: dict[str, Any], generator: torch.Generator) -> Tensor:
        clipped = row.double() * (self.radius / linalg.norm(row.double())).clamp(max=1)
        if type(self.then) is not Noise:
            return clipped
        return clipped.nan_to_num(0)  # NaN would show through any noise

    def payload(self, given: Payload, dense: Payload) -> Payload:
        return given


class Noise(Send):
    """Add Gaussian noise of deviation `sigma` to each coordinate.

    Right after `clip`, the run reports its `epsilon` at `delta`, which is 1e-5 unless given.
    """

    name = "noise"
    sigma: NonNegative
    delta: Annotated[Positive, Field(lt=1)] | None = None

    def apply(self, row: Tensor, state: dict[str, Any], generator: torch.Generator) -> Tensor:
        noise = torch.randn(len(row), generator=generator, dtype=torch.float32)
        return row.add_(noise.to(row), alpha=self.sigma)


def mechanism(send: Send | None) -> tuple[Clip, Noise] | None:
    """The first noise that follows a clip. No other step of the chain can undo its privacy."""
    pairs = pairwise(chain_of(send) if send else ())
    return next(((a, b) for a, b in pairs if type(a) is Clip and type(b) is Noise), None)


def epsilon(clip: Clip, noise: Noise, rounds: int) -> float:
    """For a source that has sent so many rows. Other data could move each by twice the radius."""
    from opacus.accountants.analysis import gdp  # slow to import

    if not (rounds and noise.sigma):
        return math.inf if rounds else 0.0
    mu, delta = 2 * clip.radius * math.sqrt(rounds) / noise.sigma, noise.delta or DELTA
    # Without the second term of δ(ε), which is worth about 1 here.
    if (bound := mu * (mu / 2 - ndtri(delta))) > _LARGEST_SOLVED:
        return bound
    return gdp.eps_from_mu(mu=mu, delta=delta) if gdp.delta_eps_mu(eps=0, mu=mu) > delta else 0.0
