import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.gradients.base import MAX_PAIRWISE
from fedpoison.settings import PositiveCount
from fedpoison.strategies.context import Context
from fedpoison.strategies.prerule import PreRule, mixed


class Bucketing(PreRule):
    """Before a rule: shuffle the rows, and average groups of `size`. The last may be smaller.

    The next rule must bear f of ⌈n/size⌉ rows. Karimireddy et al., 2022.
    """

    name = "bucketing"
    _writes_rows_out = True
    merges_participants = draws_at_random = True
    max_rows = MAX_PAIRWISE
    size: PositiveCount = 2

    @property
    def _assumed_f(self) -> int | None:
        return self.then._assumed_f

    def rows_after(self, n: int) -> int:
        return -(-n // self.size)

    def check_own(self, n: int) -> None:
        self._require(n > 0, "a row", n)

    def prepare(self, gradients: Gradients, context: Context) -> tuple[Gradients, Tensor]:
        buckets = torch.randperm(len(gradients), generator=context.generator) // self.size
        members = torch.nn.functional.one_hot(buckets).T.to(gradients.device, torch.float64)
        return mixed(gradients, members / members.sum(1, keepdim=True))
