"""The poisons that GeoMed needs on an experiment's own data, and what the theory expects."""

import math

import torch

from fedpoison.engines.federation import Federation
from fedpoison.experiment import Experiment
from fedpoison.strategies.certificate import poisons_needed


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
