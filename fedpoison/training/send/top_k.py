from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from fedpoison.settings import Positive
from fedpoison.training.send.base import Compression, Payload


class TopK(Compression):
    """Keep the `share` of the coordinates that are largest in size, and at least one.

    Each travels with its place, or all with a mask if that is shorter. Stich et al., 2018.
    """

    name = "top-k"
    share: Annotated[Positive, Field(le=1)] = 0.01

    def compressed(self, row: Tensor, generator: torch.Generator) -> Tensor:
        places = row.abs().topk(self._kept(len(row)), sorted=False).indices
        return torch.zeros_like(row).index_copy_(0, places, row[places])

    def payload(self, given: Payload, dense: Payload) -> Payload:
        if (kept := self._kept(dense.values)) >= given.values and not self.error_feedback:
            return given
        places = min(kept * (dense.values - 1).bit_length(), dense.values)
        before = dense if self.error_feedback or given.values < dense.values else given
        return Payload(kept, before.bits, before.extra_bits + places)

    def _kept(self, dim: int) -> int:
        return max(1, round(self.share * dim))
