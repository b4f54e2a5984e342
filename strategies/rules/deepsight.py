from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import Dense, Gradients, linalg
from fedpoison.gradients.angles import cosines
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import Iterations, PositiveCount
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.rule import Aggregate, Claims, Rule
from fedpoison.strategies.tools.local_models import local_model
from fedpoison.strategies.tools.requirements import check_rows, given
from fedpoison.strategies.tools.screening import Share, clipped_mean, median
from fedpoison.strategies.tools.selection import by_content

_SMALLEST_CLUSTER = 5
_EPSILON = 1e-6  # added to the global model's outputs, which may be 0
_FAR = 1e100  # what stands for a ratio that overflowed


class DeepSight(Rule):
    """Cluster the rows by what they do to the outputs, and drop clusters that teach few classes.

    Each model is tried on `draws` sets of `samples` noise inputs. A cluster is kept if under a
    share `suspects` of it is suspect. Those rows are clipped to the median norm, and averaged.
    Needs n ≥ 5. Rieger et al., 2022.
    """

    name = "deepsight"
    _rejects_rows = True
    needs = Needs.MODEL | Needs.EVALUATE
    claims = Claims.BOUNDED
    draws_at_random = True
    samples: PositiveCount = 20_000
    draws: Iterations = 3
    suspects: Share = 1 / 3

    def check(self, n: int) -> None:
        check_rows(self, n, least=_SMALLEST_CLUSTER, most=MAX_PAIRWISE)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        scaled, order = balanced(gradients), by_content(gradients).cpu().numpy()
        weights, bias = self._output_layer(scaled.rows, context)
        energies = _energies(weights, bias)
        angles = 1 - cosines(Dense(bias if bias.numel() else weights.flatten(1)))
        ratios = [self._ratios(gradients, context) for _ in range(self.draws)]
        apart = (
            _apart(energies, order)
            + _apart(linalg.rounded(1 + angles, bits=12) - 1, order, metric="precomputed")
            + np.mean([_apart(some, order) for some in ratios], axis=0)
        )
        labels = _clusters(apart / 3, order, metric="precomputed", allow_single_cluster=True)
        together = torch.from_numpy((labels == labels[:, None]) & (labels >= 0)).to(energies.device)
        kept = (together & _suspect(energies)).sum(1) < self.suspects * together.sum(1).double()
        return clipped_mean(scaled, median(scaled.lengths), kept)

    def _output_layer(self, rows: Gradients, context: Context) -> tuple[Tensor, Tensor]:
        """The changes of the last matrix, (n, C, k), and of its bias, (n, C) or (n, 0)."""
        shapes = given(context.shapes, self, context)
        names = list(shapes)
        matrix = next((name for name in reversed(names) if len(shapes[name]) > 1), names[-1])
        classes, after = (*shapes[matrix], 1)[0], names[names.index(matrix) + 1 :]
        has_bias = after and tuple(shapes[after[0]]) == (classes,)
        weights = rows.coordinates(context.layers[matrix]).double().reshape(len(rows), classes, -1)
        bias = rows.coordinates(context.layers[after[0]]) if has_bias else weights[:, 0, :0]
        return weights, bias.double()

    def _ratios(self, gradients: Gradients, context: Context) -> Tensor:
        """Each model's outputs over the global model's, averaged over fresh noise, (n, C)."""
        parameters = given(context.parameters, self, context)
        evaluate = given(context.evaluate, self, context).on_noise(self.samples, context.generator)
        before = evaluate(parameters).outputs.double() + _EPSILON
        rows = map(gradients.row, range(len(gradients)))
        models = (local_model(row, parameters, context.rate) for row in rows)
        ratios = torch.stack([(evaluate(m).outputs / before).mean(0).flatten() for m in models])
        return ratios.nan_to_num(_FAR).clamp(-_FAR, _FAR)


def _energies(weights: Tensor, bias: Tensor) -> Tensor:
    """Each class's share of a row's change to the output layer, (n, C)."""
    energies = (weights.abs().sum(2) + (bias.abs() if bias.numel() else 0)).square()
    return energies / energies.sum(1, keepdim=True).clamp(min=linalg.TINY)


def _suspect(energies: Tensor) -> Tensor:
    """Rows that change at most half as many classes as most do. Each changes at least one."""
    least = max(0.01, 1 / energies.shape[1]) * energies.amax(1, keepdim=True)
    counts = (energies > least).sum(1).clamp(min=1).double()
    return counts <= median(counts) / 2


def _apart(points: Tensor, order: np.ndarray, metric: str = "euclidean") -> np.ndarray:
    """0 for two rows in one cluster, or in none, and else 1."""
    labels = _clusters(points.cpu().numpy(), order, metric=metric)
    return (labels != labels[:, None]).astype(float)


def _clusters(points: np.ndarray, order: np.ndarray, *, metric: str, **options: Any) -> np.ndarray:
    """HDBSCAN breaks ties by position, so it is given the rows in an order of their own."""
    from sklearn.cluster import HDBSCAN  # slow to import

    points = points[np.ix_(order, order)] if metric == "precomputed" else points[order]
    # A point is the first of its own neighbours here, so this is 3 in the hdbscan package.
    search = HDBSCAN(_SMALLEST_CLUSTER, min_samples=4, metric=metric, copy=False, **options)
    return search.fit_predict(points)[order.argsort()]
