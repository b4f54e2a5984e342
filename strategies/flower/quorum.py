"""When a round has replies enough, and when an app can never have them."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from logging import WARNING
from typing import Any

from flwr.common import log

from fedpoison.errors import ClientError
from fedpoison.strategies.flower.replies import Sifted

_PATIENCE = 3  # rounds


def quorum(asked: int, least: int | None) -> int:
    """By default more than half, so that a minority can neither halt training nor act alone."""
    return max(1, asked // 2 + 1 if least is None else least)


def enough(valid: int, asked: int, least: int | None, round: int) -> bool:
    """Whether the valid replies are a quorum. If not, it logs that."""
    if valid < (needed := quorum(asked, least)):
        message = "Round %d: %d of %d replies are valid, and %d are needed. The model stays."
        log(WARNING, message, round, valid, asked, needed)
    return valid >= needed


@dataclass
class Stall:
    """The rounds of an app that has not yet taken a step."""

    rounds: int = 0
    heard: bool = False  # whether any reply was valid
    asked: set[int] = field(default_factory=set)
    reasons: dict[int, str] = field(default_factory=dict)  # by node, while it answers in vain

    def note(self, asked: Collection[int], sifted: Sifted[Any], connected: int) -> None:
        """Raise a ClientError once half of the nodes answer in vain, which no minority can cause.

        While no reply at all has been valid, half of those that were asked will do.
        """
        self.rounds, self.heard = self.rounds + 1, self.heard or bool(sifted.valid)
        self.asked.update(asked)
        self.reasons |= sifted.reasons
        self.reasons = {node: why for node, why in self.reasons.items() if node not in sifted.valid}
        nodes = max(len(self.asked), connected * self.heard)
        if self.rounds >= _PATIENCE and 2 * len(self.reasons) >= nodes:
            reasons = list(self.reasons.values())
            usual = Counter(reasons).most_common(1)[0][0]
            raise ClientError(
                f"no round can take a step: the replies of {len(reasons)} of {nodes} nodes were "
                f"refused, most often because {usual}"
            )
