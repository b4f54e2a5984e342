"""What a client sends in a round."""

from dataclasses import dataclass, field

from fedpoison.gradients import Gradients
from fedpoison.support.records import Record


@dataclass(frozen=True)
class Reply:
    """A row for each of the client's participants that takes part."""

    rows: Gradients
    diagnostics: Record = field(default_factory=dict)
