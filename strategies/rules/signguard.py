from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import NonNegative, Positive
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, Rule, Unusable
from fedpoison.strategies.tools.clusters import bandwidth, mean_shift
from fedpoison.strategies.tools.screening import Share, clipped_mean, median

_SAMPLE = 50  # rows, from which the bandwidth is estimated


class SignGuard(Rule):
    """Keep the rows of a usual length whose shares of +, 0 and − lie in the largest cluster.

    Usual is between `lower` and `upper` times the median norm. Signs are counted in a random run
    of a `share` of the coordinates. The kept rows are clipped to the median norm, and averaged.
    Xu et al., 2022.
    """

    name = "signguard"
    _rejects_rows = True
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    draws_at_random = True
    lower: NonNegative = 0.1
    upper: Positive = 3.0
    share: Share = 0.1

    def check(self, n: int) -> None:
        super().check(n)
        if self.lower >= self.upper:
            raise Unusable("signguard needs lower < upper, or it rejects every row")

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        scaled = balanced(gradients)
        norms = scaled.relative_units() * scaled.norms
        usual = (norms > self.lower * median(norms)) & (norms < self.upper * median(norms))
        width = max(1, int(self.share * gradients.dim))
        start = int(torch.randint(max(1, gradients.dim - width), (), generator=context.generator))
        counts = gradients.sign_counts(slice(start, start + width))
        alike = _largest_cluster(counts / counts.amax(0).clamp(min=1), context.generator)
        return clipped_mean(scaled, scaled.lengths.median(), usual & alike)


def _largest_cluster(features: Tensor, generator: torch.Generator) -> Tensor:
    points = features.cpu().numpy()
    sample = torch.randperm(len(points), generator=generator)[:_SAMPLE].sort().values
    if radius := bandwidth(points[sample.numpy()]):
        labels = mean_shift(points, radius)
        largest = labels == np.bincount(labels[labels >= 0]).argmax()
    else:  # only equal points are neighbours, and all groups of the largest size are kept
        _, labels, sizes = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        largest = sizes[labels.ravel()] == sizes.max()
    return torch.from_numpy(largest).to(features.device)
