import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpoison.errors import ConvergenceWarning
from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import Positive, PositiveCount
from fedpoison.strategies.rule import Aggregate, Context, Rule

_RESOLUTION = 4 * torch.finfo(torch.float64).eps
_NO_DISTANCE = 2.0**-300  # far under the resolution of any row, and its inverse is finite
_MEMORY = 5
_MANY = 100
_SURROUNDED = 0.2


class _Step(NamedTuple):
    improved: Tensor
    imbalance: float  # how far the point that it left is from the first-order condition
    weights: Tensor


class GeoMed(Rule):
    """The geometric median: the point with the least sum of distances to the rows.

    Solved until the unit vectors from it to the rows, where a row at the point itself may give
    any vector up to that length, average to a norm of at most `tolerance`: 1e-10 by default for
    float64 rows, else 1e-6. Rows closer together than `tolerance` times the median distance
    count as one point. Hoang, 2024, Definition 2 and Proposition 4.
    """

    name = "geomed"
    same_each_round = True
    tolerance: Positive | None = None
    max_iterations: PositiveCount = 2000

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        if gradients.dtype != torch.float64 or (scaled := balanced(gradients)).rows is gradients:
            return self._solved(gradients)
        unit = linalg.power_of_two((scaled.units * scaled.norms).median())
        rows, shortened = scaled.seen_from(unit)
        found = self._solved(rows)
        assert found.weights is not None
        point = linalg.saturated(found.vector * unit)
        return replace(found, vector=point, weights=shortened * found.weights)

    def _solved(self, gradients: Gradients) -> Aggregate:
        tolerance = self.tolerance or (1e-10 if gradients.dtype == torch.float64 else 1e-6)
        point, (improved, imbalance, weights) = _first_step(gradients, tolerance)
        accelerate, iterations = _Acceleration(), 1
        while True:
            solved = imbalance <= tolerance or _unresolvable(improved - point, point)
            if solved or iterations == self.max_iterations:
                break
            point = accelerate(point, improved, imbalance)
            improved, imbalance, weights = _step(gradients, point, tolerance)
            iterations += 1

        if not solved:
            message = f"geomed missed its tolerance of {tolerance:g} in {iterations} iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        diagnostics = {"solver_iterations": iterations, "solver_converged": solved}
        return Aggregate(point, None, diagnostics, weights)


def _first_step(gradients: Gradients, tolerance: float) -> tuple[Tensor, _Step]:
    """Many gradients in many dimensions mostly surround the origin, which costs nothing to find."""
    if min(gradients.shape) >= _MANY:
        origin = torch.zeros(gradients.dim, dtype=torch.float64, device=gradients.device)
        step = _step(gradients, origin, tolerance)
        if step.imbalance <= _SURROUNDED:
            return origin, step
    median = gradients.median()
    return median, _step(gradients, median, tolerance)


def _unresolvable(change: Tensor, point: Tensor) -> bool:
    return bool((change.abs() <= _RESOLUTION * point.abs()).all())


class _Acceleration:
    """Anderson's extrapolation for as long as it gains, and after that Nesterov's momentum."""

    def __init__(self) -> None:
        self._points: list[Tensor] = []
        self._changes: list[Tensor] = []
        self._imbalance, self._streak, self._extrapolating = torch.inf, 0, True

    def __call__(self, point: Tensor, improved: Tensor, imbalance: float) -> Tensor:
        if self._extrapolating and imbalance >= self._imbalance:
            self._extrapolating = False
            if len(self._points) > 1:  # back to the last plain step
                return self._points[-1]
        previous = self._points[-1] if self._points else point
        self._points = [*self._points[1 - _MEMORY :], improved]
        self._imbalance = imbalance
        if self._extrapolating:
            self._changes = [*self._changes[1 - _MEMORY :], improved - point]
            return self._extrapolated() if self._changes[1:] else improved
        onward = torch.dot(improved - point, improved - previous) > 0
        self._streak = self._streak + 1 if onward else 0
        return improved + self._streak / (self._streak + 3) * (improved - previous)

    def _extrapolated(self) -> Tensor:
        """The combination of recent steps whose changes cancel best."""
        changes = torch.stack(self._changes)
        gram = (changes @ changes.T).cpu().numpy()
        sizes = np.sqrt(gram.diagonal())
        if not (sizes.all() and np.isfinite(gram).all()):
            return self._points[-1]
        cosines = gram / sizes / sizes[:, None] + 1e-8 * np.eye(len(sizes))
        shares = np.linalg.solve(cosines, sizes[-1] / sizes) / sizes
        point = self._points[-1].clone()
        for share, earlier in zip(shares / shares.sum(), self._points[:-1], strict=False):
            point.add_(earlier - self._points[-1], alpha=share)
        return point


def _step(gradients: Gradients, point: Tensor, tolerance: float) -> _Step:
    """A better point, and the rows' weights in it.

    Weiszfeld's step bounds every distance by a parabola, and so crawls near a row. This one keeps
    the distance to the nearest row as it is, and lands on that row if it is the median.
    """
    distances = gradients.distances(point)
    nearest = int(distances.argmin())
    anchor, gap = gradients.row(nearest), float(distances[nearest])
    gap *= gap > _NO_DISTANCE
    blur = max(tolerance * float(distances.median()), _NO_DISTANCE)
    twins = (distances <= gap + blur).nonzero()[:, 0]
    if len(twins) > 1:
        twins = twins[gradients.select(twins).distances(anchor) <= blur]
    if len(twins) == len(gradients):
        return _Step(anchor, float(gap > 0), gradients.equal_weights())

    weights = distances.reciprocal().index_fill_(0, twins, 0)
    total = float(weights.sum())
    centre = gradients.weighted_sum(weights.div_(total))
    pull = (centre - point).mul_(total)
    if gap > 0:
        imbalance = float(pull.add_(anchor - point, alpha=len(twins) / gap).norm())
    else:
        imbalance = float(pull.norm()) - len(twins)
    outward = centre.sub_(anchor)
    strength = float((total * outward).norm())
    reach = 1 - len(twins) / strength if strength > len(twins) else 0.0
    weights.mul_(reach).index_fill_(0, twins, (1 - reach) / len(twins))
    return _Step(anchor.add_(outward, alpha=reach), imbalance / len(gradients), weights)
