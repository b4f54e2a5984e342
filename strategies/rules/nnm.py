from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.gradients.magnitudes import separations
from fedpoison.strategies.context import Context
from fedpoison.strategies.prerule import PreRule, mixed
from fedpoison.strategies.tools.selection import lowest


class NNM(PreRule):
    """Before a rule: each row becomes the mean of its n − f nearest, itself included.

    Needs 2f < n. Allouah et al., 2023.
    """

    name = "nnm"
    same_each_round = True
    _writes_rows_out = True
    max_rows = MAX_PAIRWISE

    def prepare(self, gradients: Gradients, context: Context) -> tuple[Gradients, Tensor]:
        nearest = len(gradients) - self.tolerated
        return mixed(gradients, lowest(separations(gradients), nearest, gradients))
