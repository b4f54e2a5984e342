"""The poisons that GeoMed needs on an experiment's own data, and what the theory expects."""

import math

import torch

from fedpoison.engines.federation import Federation
from fedpoison.experiment import Experiment
from fedpoison.gradients import Gradients
from fedpoison.strategies.certificate import poisons_needed

GUIDES = ("1/√D", "1/√(effective dimension)", "1/√H")


def exact(experiment: Experiment) -> float:
    """P* at the attack's target."""
    federation = Federation(experiment, torch.device("cpu"))
    assert federation.target is not None
    return poisons_needed(federation.honest_at(federation.target), experiment.rule)


def fitted(honest: float, dim: float) -> float:
    """For isotropic linear regression, with one datum for each participant."""
    return math.sqrt(honest + 2 * honest**2 / (math.pi * dim))


def fitted_for_sources(honest: float, dim: float, each: float) -> float:
    """The same where `each` source holds at least 4 data."""
    return math.sqrt(honest + honest**2 * each / (each + dim))


def theorem(honest: float, dim: float) -> float:
    """Theorem 1's D ≥ 169·H²/P², solved for P."""
    return 13 * honest / math.sqrt(dim)


def against_dimension(honest: Gradients) -> dict[str, float]:
    """GeoMed's P*/H, which is the length of the mean unit gradient u, and what may explain it.

    The effective dimension is 1 / E[(u·u′)²], over pairs of rows. It is D if u is isotropic.
    """
    count, norms = len(honest), honest.norms()
    units = honest.scaled((1 / norms).where(norms > 0, 0))
    lengths = units.norms().square()
    cosines = (lengths + lengths[:, None] - units.pairwise()) / 2
    overlap = cosines.fill_diagonal_(0).square().sum() / (count * (count - 1))
    guides = honest.dim**-0.5, float(overlap.sqrt()), count**-0.5
    needed = poisons_needed(honest, "geomed")
    return {"poisoners_per_honest": needed / count, **dict(zip(GUIDES, guides, strict=True))}
