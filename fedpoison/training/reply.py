"""The two messages of a round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.population.plan import Senders
from fedpoison.support.records import Record

UPDATE, LOSS, SIZE, BUFFERS = "update", "loss", "size", "buffers"
"""The parts of a reply that no algorithm has to declare. SIZE is a claim of a count of data."""


class Broadcast(NamedTuple):
    """What the server sends: the model, and by name whatever goes with it."""

    round: int
    parameters: Tensor
    told: Mapping[str, Tensor]
    is_void: bool = False  # too few take part for a step, so the algorithm must remember nothing


@dataclass(slots=True)
class Reply:
    """A row for each of `senders`, and by name whatever each sends beside it."""

    senders: Senders
    rows: Gradients
    parts: Mapping[str, Tensor] = field(default_factory=dict)  # each (n, …)
    diagnostics: Record = field(default_factory=dict)

    @property
    def sizes(self) -> Tensor:
        """Their counts of data, as they claim them."""
        return self.parts.get(SIZE, self.senders.sizes)


def joined(parts: Sequence[Mapping[str, Tensor]], counts: Sequence[int]) -> dict[str, Tensor]:
    """The parts of several replies with so many rows, with NaN where one has left a part out."""
    examples = {name: part for given in parts for name, part in given.items()}
    return {
        name: torch.cat(
            [
                given[name] if name in given else like.new_full((count, *like.shape[1:]), torch.nan)
                for given, count in zip(parts, counts, strict=True)
            ]
        )
        for name, like in examples.items()
    }
