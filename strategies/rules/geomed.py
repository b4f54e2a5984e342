import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fedpoison.errors import ConvergenceWarning
from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import Positive, PositiveCount
from fedpoison.strategies.context import Context
from fedpoison.strategies.forcing import Chunks, Floor, Forced, Threshold, geometric
from fedpoison.strategies.rule import Aggregate, Claims, Rule
from fedpoison.strategies.tools.weiszfeld import Acceleration, Step, in_bursts, on_gram, step
from fedpoison.support.backends import backend

_RESOLUTION = 4 * torch.finfo(torch.float64).eps
_MANY = 100
_SURROUNDED = 0.2
_GRAM_PASSES = 16  # the fewest that steps on vectors take
_GRAM_ROWS = 4000
_GRAM_STEPS = 200
_SMALL_ROWS, _SHORT = range(16, 320), range(2, 4096)  # on a line, the median is the better start


class GeoMed(Rule):
    """The geometric median: the point with the least sum of distances to the rows.

    Solved until the unit vectors from it to the rows, where a row at the point itself may give
    any vector up to that length, average to a norm of at most `tolerance`: 1e-10 by default for
    float64 rows, else 1e-6. Rows closer together than `tolerance` times the median distance
    count as one point. Hoang, 2024, Definition 2 and Proposition 4.
    """

    name = "geomed"
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    _held_by_zeros = True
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

    def force(
        self, honest: Gradients, poisons: float, wanted: Tensor, floor: Floor | None
    ) -> Forced:
        return geometric.force(honest, poisons, wanted, floor, self)

    def _threshold(self, chunks: Chunks, floor: Floor | None) -> Threshold:
        return geometric.threshold(chunks)

    def _pair_matrices(self, n: int, *, products_are_cheap: bool) -> int:
        return 3 if products_are_cheap and n <= _GRAM_ROWS else 0

    def _solved(self, gradients: Gradients) -> Aggregate:
        tolerance = self.tolerance or (1e-10 if gradients.dtype == torch.float64 else 1e-6)
        start, iterations = None, 1
        if _suits_gram(gradients):
            most = min(_GRAM_STEPS, self.max_iterations)
            weights, steps, solved = on_gram(gradients._gram, tolerance, most)
            start = gradients.weighted_sum(weights)
            if solved:
                return _answer(start, weights, steps, solved)
            iterations = min(steps + 1, self.max_iterations)
        elif not backend(gradients.device).reads_freely:
            start, weights, steps, solved = in_bursts(gradients, tolerance, self.max_iterations)
            if solved:
                return _answer(start, weights, steps, solved)
            iterations = min(steps + 1, self.max_iterations)
        point, (improved, imbalance, weights) = _first_step(gradients, start, tolerance)
        accelerate = Acceleration()
        while True:
            if not (solved := imbalance <= tolerance) and _unresolvable(improved - point, point):
                point, solved = improved, True  # which may be a row, exactly
            if solved or iterations == self.max_iterations:
                break
            point = accelerate(point, improved, imbalance)
            improved, imbalance, weights = step(gradients, point, tolerance)
            iterations += 1

        if not solved:
            message = f"geomed missed its tolerance of {tolerance:g} in {iterations} iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return _answer(point, weights, iterations, solved)


def _suits_gram(gradients: Gradients) -> bool:
    """On few short rows, a step on vectors costs mostly its calls to PyTorch."""
    count, dim = gradients.shape
    is_small = count in _SMALL_ROWS and dim in _SHORT and backend(gradients.device).reads_freely
    return is_small or (gradients._gram_passes <= _GRAM_PASSES and count <= _GRAM_ROWS)


def _answer(point: Tensor, weights: Tensor, iterations: int, solved: bool) -> Aggregate:
    diagnostics = {"solver_iterations": iterations, "solver_converged": solved}
    return Aggregate(point, None, diagnostics, weights)


def _first_step(
    gradients: Gradients, start: Tensor | None, tolerance: float
) -> tuple[Tensor, Step]:
    """Many gradients in many dimensions mostly surround the origin, which costs nothing to find."""
    if start is None and min(gradients.shape) >= _MANY:
        origin = torch.zeros(gradients.dim, dtype=torch.float64, device=gradients.device)
        if (first := step(gradients, origin, tolerance)).imbalance <= _SURROUNDED:
            return origin, first
    start = gradients.median() if start is None else start
    return start, step(gradients, start, tolerance)


def _unresolvable(change: Tensor, point: Tensor) -> bool:
    return bool((change.abs() <= _RESOLUTION * point.abs()).all())
