from typing import Any

from fedpoison.gradients import Gradients
from fedpoison.gradients.magnitudes import separations
from fedpoison.strategies.krum import krum_scores
from fedpoison.strategies.rule import Aggregate, Context, TolerantRule
from fedpoison.strategies.selection import by_content


class Bulyan(TolerantRule):
    """Pick n − 2f rows by Krum, then average the n − 4f values nearest each median.

    The rest are scored again after each pick. Needs n ≥ 4f + 3. El Mhamdi et al., 2018.
    """

    name = "bulyan"
    same_each_round = True
    max_rows = 1000  # its time grows with n³

    def check(self, n: int) -> None:
        self._require(n >= 4 * self.tolerated + 3, "n ≥ 4f + 3", n)

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        f, distances = self.tolerated, separations(gradients)
        left = by_content(gradients)  # the late picks always tie
        picked = gradients.equal_weights() > 0
        while len(left) > 2 * f > 0:
            best = left[krum_scores(distances[left][:, left], f).argmin()]
            left = left[left != best]
        picked[left] = f == 0
        chosen = gradients.select(picked.nonzero()[:, 0])
        return Aggregate(chosen.mean_around_median(len(gradients) - 4 * f))
