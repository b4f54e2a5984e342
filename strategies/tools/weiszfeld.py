"""Steps towards the geometric median: on vectors, or on the rows' weights alone.

Weiszfeld's step crawls near a row, which is where attackers put the median. So each step here
keeps the distance to the nearest row exact, and lands on that row if it is the median.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import Gradients

_NO_DISTANCE = 2.0**-300  # far under the resolution of any row, and its inverse is finite
_MEMORY = 5
_CHECKED = 8  # steps, after which it is asked again whether rounding hides a miss
_FEW = 320  # rows, whose distances cost less than a step on vectors
_FIRST_BURST, _BURSTS = 4, 4
_ROUNDING = 8 * torch.finfo(torch.float64).eps  # of an inner product, over the two norms


class Step(NamedTuple):
    """A better point, and the rows' weights in it."""

    improved: Tensor
    imbalance: float  # how far the point that it left is from the first-order condition
    weights: Tensor


def step(gradients: Gradients, point: Tensor, tolerance: float) -> Step:
    """Weiszfeld's step bounds every distance by a parabola, and so crawls near a row. This one
    keeps the distance to the nearest row as it is, and lands on that row if it is the median.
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
        return Step(anchor, float(gap > 0), gradients.equal_weights())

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
    return Step(anchor.add_(outward, alpha=reach), imbalance / len(gradients), weights)


def on_gram(gram: Tensor, tolerance: float, most: int) -> tuple[Tensor, int, bool]:
    """The rows' weights in a point, the steps taken, and whether the point is the median.

    A step costs n², however long the rows are. But distances are now differences of inner
    products, so it gives up where their rounding could hide a miss, as it can near a row.
    """
    with np.errstate(all="ignore"):
        weights, steps, solved = _weighed(gram.cpu().numpy(), tolerance, most)
    return torch.from_numpy(weights).to(gram.device), steps, solved


def _weighed(gram: np.ndarray, tolerance: float, most: int) -> tuple[np.ndarray, int, bool]:
    squares, count = gram.diagonal(), len(gram)
    norms = np.sqrt(squares)
    if count <= _FEW and (held := _holding_row(gram)) is not None:
        return held, 0, False  # one step on vectors makes sure of it
    weights = np.nan_to_num(1 / norms, posinf=0)  # the step from the origin
    weights = np.nan_to_num(weights / weights.sum(), nan=1 / count)
    dots = gram @ weights
    for steps in range(1, most + 1):
        pulls = (squares - 2 * dots + dots.dot(weights)) ** -0.5
        total = pulls.sum()
        change = pulls / total - weights
        moved = gram.dot(change)
        # The pull's square, and what rounding may have taken from that and from the distances.
        square = abs(change.dot(moved))
        if steps % _CHECKED == 1 or not total * math.sqrt(square) / count > tolerance:
            square += _ROUNDING * abs(change).dot(norms) ** 2
            lost = (norms + weights.dot(norms)) * pulls
            imbalance, error = total * np.sqrt(square) / count, _ROUNDING * lost.dot(lost) / count
            if not error < tolerance / 2 or imbalance + error <= tolerance:
                return weights, steps, bool(error < tolerance / 2)
        weights, dots = weights + change, dots + moved
    return weights, most, False


def _holding_row(gram: np.ndarray) -> np.ndarray | None:
    """All the weight on one row, if the others seem too weak to pull it and its copies away."""
    squares = gram.diagonal()
    distances = np.sqrt(np.maximum(squares + squares[:, None] - 2 * gram, 0))
    nearest = distances.sum(1).argmin()
    copies = distances[nearest] == 0
    pulls = np.where(copies, 0, 1 / distances[nearest])
    pulls[nearest] = -pulls.sum()
    rounding = _ROUNDING * (abs(pulls) @ np.sqrt(squares)) ** 2
    holds = pulls @ gram @ pulls + rounding < copies.sum() ** 2
    return np.eye(1, len(gram), nearest)[0] if holds else None


def in_bursts(
    gradients: Gradients, tolerance: float, most: int
) -> tuple[Tensor, Tensor, int, bool]:
    """A point, the rows' weights in it, the steps taken, and whether it is the median.

    For a device that must be waited for. Plain steps need no decision, so it is read only after
    each burst of them, whose length follows from the rate so far. It gives up near a row, where
    plain steps crawl and distances lose their digits.
    """
    weights = gradients.norms().reciprocal().nan_to_num_(posinf=0)  # the step from the origin
    weights = (weights / weights.sum()).nan_to_num_(1 / len(gradients))
    start = point = gradients.weighted_sum(weights)
    steps, burst = 1, _FIRST_BURST
    for _ in range(_BURSTS):
        imbalances, moved = [], point
        for _ in range(burst := min(burst, most - steps)):
            point, pulls = moved, gradients._rough_distances(moved, tolerance / 8).reciprocal()
            moved = gradients.weighted_sum(weights := pulls / (total := pulls.sum()))
            unseen = _ROUNDING * point.norm()  # a step so short may be rounded away
            imbalances.append(((moved - point).norm() + unseen) * total / len(gradients))
        if burst < 2:
            break
        before, last = torch.stack(imbalances[-2:]).tolist()
        steps += burst
        if last <= tolerance:
            return moved, weights, steps, True
        if not last < before:
            break
        start = point = moved
        burst = 2 + math.ceil(1.2 * math.log(tolerance / last) / math.log(last / before))
        burst = min(burst, 2 * steps)
    return start, weights, steps, False


class Acceleration:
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
            return self._extrapolated() if len(self._changes) > 1 else improved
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
