import warnings
from typing import Any

import torch
from torch import Tensor

from fedpoison.errors import ConvergenceWarning
from fedpoison.gradients import Gradients
from fedpoison.settings import Positive, PositiveCount
from fedpoison.strategies.rule import Aggregate, Context, Rule

_RESOLUTION = 4 * torch.finfo(torch.float64).eps


class GeoMed(Rule):
    """The geometric median: the point with the least sum of distances to the rows.

    Solved until the unit vectors from it to the rows, where a row at the point itself may give
    any vector up to that length, average to a norm of at most `tolerance`: 1e-10 by default for
    float64 rows, else 1e-6. Rows closer together than `tolerance` times the median distance
    count as one point. Hoang, 2024, Definition 2 and Proposition 4.
    """

    name = "geomed"
    tolerance: Positive | None = None
    max_iterations: PositiveCount = 2000

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        tolerance = self.tolerance or (1e-10 if gradients.dtype == torch.float64 else 1e-6)
        point = previous = gradients.median()
        last_imbalance, streak, iterations = torch.inf, 0, 0
        while True:
            improved, imbalance, weights = _step(gradients, point, tolerance)
            iterations += 1
            unresolvable = ((improved - point).abs() <= _RESOLUTION * point.abs()).all()
            solved = imbalance <= tolerance or bool(unresolvable)
            if solved or iterations == self.max_iterations:
                break
            # Nesterov's momentum while progress is slow, dropped as soon as it overshoots.
            slow = streak > 0 or imbalance > last_imbalance / 4
            onward = torch.dot(improved - point, improved - previous) > 0
            streak = streak + 1 if slow and onward else 0
            point = improved + streak / (streak + 3) * (improved - previous)
            previous, last_imbalance = improved, imbalance

        if not solved:
            message = f"geomed missed its tolerance of {tolerance:g} in {iterations} iterations"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        diagnostics = {"solver_iterations": iterations, "solver_converged": solved}
        return Aggregate(point, None, diagnostics, weights)


def _step(gradients: Gradients, point: Tensor, tolerance: float) -> tuple[Tensor, float, Tensor]:
    """A better point, how far `point` is from the first-order condition, and the rows' weights.

    Weiszfeld's step bounds every distance by a parabola, and so crawls near a row. This one keeps
    the distance to the nearest row as it is, and lands on that row if it is the median.
    """
    distances = gradients.distances(point)
    nearest = int(distances.argmin())
    anchor, gap = gradients.row(nearest), distances[nearest]
    blur = tolerance * distances.median()
    candidates = (distances <= gap + blur).nonzero()[:, 0]
    twins = candidates[gradients.select(candidates).distances(anchor) <= blur]
    if len(twins) == len(gradients):
        return anchor, float(gap > 0), gradients.equal_weights()

    weights = 1 / distances
    weights[twins] = 0
    total = weights.sum()
    centre = gradients.weighted_sum(weights / total)
    pull = total * (centre - point)
    if gap > 0:
        imbalance = (pull + len(twins) * (anchor - point) / gap).norm()
    else:
        imbalance = pull.norm() - len(twins)
    reach = (1 - len(twins) / (total * (centre - anchor)).norm()).clamp(min=0)
    weights *= reach / total
    weights[twins] = (1 - reach) / len(twins)
    return anchor + reach * (centre - anchor), float(imbalance) / len(gradients), weights
