from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.magnitudes import separations
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Claims, TolerantRule, around_median
from fedpoison.strategies.rules.krum import sorted_scores
from fedpoison.strategies.tools.selection import by_content


class Bulyan(TolerantRule):
    """Pick n − 2f rows by Krum, then average the n − 4f values nearest each median.

    The rest are scored again after each pick. Needs n ≥ 4f + 3. El Mhamdi et al., 2018.
    """

    name = "bulyan"
    _rejects_rows = True
    claims = Claims.BOUNDED | Claims.UNANIMOUS
    same_each_round = True
    max_rows = 1000  # its time grows with n³

    def check(self, n: int) -> None:
        self._require(n >= 4 * self.tolerated + 3, "n ≥ 4f + 3", n)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        f, picked = self.tolerated, gradients.equal_weights() > 0
        if f:
            order = by_content(gradients)  # the late picks always tie
            picked[order[_passed_over(separations(gradients)[order][:, order], f)]] = False
        chosen = gradients.select(picked.nonzero()[:, 0])
        return around_median(chosen, len(gradients) - 4 * f)._among(picked)


def _passed_over(distances: Tensor, f: int) -> Tensor:
    """The 2f rows that Krum's picks leave. Each row's distances are sorted once."""
    nearest, who = (part.cpu().numpy() for part in distances.sort())
    left = np.arange(len(who))
    while (count := len(left)) > 2 * f:
        best = int(sorted_scores(torch.from_numpy(nearest), f).argmin())
        stay = who != left[best]
        stay[best] = False
        nearest, who = (part[stay].reshape(count - 1, -1) for part in (nearest, who))
        left = np.delete(left, best)
    return torch.from_numpy(left).to(distances.device)
