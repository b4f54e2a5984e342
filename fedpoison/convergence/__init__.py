"""How well gradients on a sample stand for the population's (Foster, Sekhari and Sridharan, 2018).

Each estimator takes an experiment, and uses its data, model, seed and dtype. A supremum runs over
its `constraint`, by default the unit ℓ2 ball, and measures gradients in the dual norm.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fedpoison.convergence import hessian
from fedpoison.convergence.search import Device, Margin, Search, check_count
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.models.linear.risk import Risk
from fedpoison.support.streams import torch_stream
from fedpoison.support.surroundings import usual_torch
from fedpoison.training.constraints import L2Ball

__all__ = ["gradient_gap", "hessian_complexity", "rademacher_complexity", "soft_margin"]


@usual_torch()
def gradient_gap(
    experiment: Experiment, *, starts: int = 3, steps: int = 20, device: Device = None
) -> float:
    """A lower bound, found by search, on the largest ‖∇L̂(w) − ∇L(w)‖ over the ball.

    ∇L is exact for a built-in smooth model of Gaussian or ℓ2-bounded data. Otherwise it comes from
    16n new data or the test set, whose own noise is then part of the gap.

    The search has so many random `starts`, and takes so many `steps` from each.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> gradient_gap(small, starts=1, steps=2) > 0
        True
    """
    search = Search(experiment, device, starts, steps)
    risk = Risk.of(experiment.data, experiment.model, search.learner.device)
    population = risk if risk and risk.exact else search.mean_loss(search.reference())
    empirical = search.mean_loss(search.train)
    return search.largest(lambda w: empirical(w) - population(w))


@usual_torch()
def rademacher_complexity(
    experiment: Experiment,
    *,
    draws: int = 10,
    starts: int = 3,
    steps: int = 20,
    candidates: Callable[[Tensor], Iterable[Tensor]] | None = None,
    margin: Margin | None = None,
    device: Device = None,
) -> float:
    """A lower bound, up to the noise of its `draws`, on E sup ‖Σ ε_t·∇ℓ_t(w)‖ (Definition 2).

    A ReLU's gradients give the search no slope to climb, so pass `candidates`: it gets a draw of
    the signs ε, and yields parameters to start from. With `margin`, an increasing function φ, only
    parameters whose soft-margin profile stays under φ count (Definition 4).

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> rademacher_complexity(small, draws=1, starts=1, steps=2) > 0
        True
    """
    check_count("draws", draws, 1)
    search, total = Search(experiment, device, starts, steps, margin), 0.0
    for draw in range(draws):
        signs, signed = search.signed_sum(torch_stream(experiment.seed, "signs", draw))
        total += search.largest(signed, candidates(signs) if candidates else ())
    return total / draws


@usual_torch()
def hessian_complexity(experiment: Experiment, *, draws: int = 4, device: Device = None) -> float:
    """As `rademacher_complexity`, of E sup ‖Σ ε_t·∇²ℓ_t(w)‖ over an ℓ2 ball (Lemmas 12 and 13).

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> hessian_complexity(small, draws=1) > 0
        True
    """
    check_count("draws", draws, 1)
    if not isinstance(ball := experiment.constraint or L2Ball(), L2Ball):
        raise ConfigError(f"the Hessians' complexity is for an l2 ball, not {ball.title!r}")
    search, total = Search(experiment, device, 0, 0), 0.0
    for draw in range(draws):
        _, signed = search.signed_sum(stream := torch_stream(experiment.seed, "signs", draw))
        start = torch.randn(search.learner.dim, generator=stream)
        total += hessian.largest(signed, search.placed(start / start.norm()), ball.radius)
    return total / draws


@usual_torch()
def soft_margin(
    experiment: Experiment,
    parameters: Tensor | np.ndarray | Sequence[float],
    margins: Sequence[float] | np.ndarray | None = None,
    *,
    device: Device = None,
) -> pd.Series:
    """For each γ, the exact share of training data with |wᵀx| ≤ γ·‖w‖·‖x‖ (Definition 4).

    For a network, w is the gradient of its score at x. For several classes, the score is the best
    one's lead.

    Examples:
        >>> import fedpoison as fp
        >>> small = fp.Experiment(data="logistic(size=200, dim=5)", model="logistic", rounds=9)
        >>> soft_margin(small, [1, 0, 0, 0, 0], margins=[0, 1]).tolist()
        [0.0, 1.0]
    """
    gammas = np.linspace(0, 1, 101) if margins is None else np.array(margins, float, ndmin=1)
    if not ((gammas >= 0) & (gammas <= 1)).all():
        raise ConfigError("a margin is a cosine, from 0 to 1")
    search = Search(experiment, device, 0, 0)
    found = search.margins(search.placed(parameters)).cpu().numpy()
    shares = np.searchsorted(found, gammas, side="right") / len(found)
    return pd.Series(shares, pd.Index(gammas, name="margin"), name="share")
