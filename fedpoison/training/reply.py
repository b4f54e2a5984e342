"""What a client sends in a round."""

from dataclasses import dataclass, field

from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.support.records import Record


@dataclass(frozen=True)
class Reply:
    """A row for each of the client's participants that takes part."""

    rows: Gradients
    diagnostics: Record = field(default_factory=dict)
    sizes: Tensor | None = None  # (n,) counts of data, in float64
    buffers: Tensor | None = None  # (n, b), from participants that trained, if buffers are sent
    ids: Tensor | None = None  # (n,) aliases of the senders, which the server adds
