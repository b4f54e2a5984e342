"""A round's numbers, among which an attack's or a rule's own never take another's name."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor

from fedpoison.errors import ClientError

Record = Mapping[str, float | Tensor]
"""A round's numbers. They stay on their device until all are read together."""

ATTACK, STRATEGY = "attack.", "strategy."
ALL_DROPPED = "all_poisons_dropped"
WITHHELD = "attack_withheld"
TOO_FEW = "too_few_rows"
CAUTIONS = {
    ALL_DROPPED: "every poison held NaN or infinity, and was dropped before the rule,",
    TOO_FEW: "too few participants answered for the rule, so the model stayed as it was,",
}
"""A history's columns that make a result doubtful, and what a user is told of each."""

_OURS = {
    *("round", "peak", "aggregate_norm", "lr", "dropped", "refused", *CAUTIONS),
    *("honest_distance", "attacker_weight"),
    *("honest_kept", "honest_rejected", "attackers_kept", "attackers_rejected"),
}


def is_reserved(name: str) -> bool:
    """Whether it is, or could be, a column of a history that is no metric."""
    return name in _OURS or name.startswith((ATTACK, STRATEGY))


def numbers(diagnostics: Mapping[Any, Any], owner: str) -> dict[str, float | Tensor]:
    """Checked, and with their owner, ATTACK or STRATEGY, before each name."""
    for key, value in diagnostics.items():
        if math.prod(getattr(value, "shape", ())) != 1:
            raise ClientError(
                f"diagnostics[{key!r}] has shape {tuple(value.shape)}, not one number"
            )
    return {
        owner + str(key).removeprefix(owner): value.reshape(())
        if isinstance(value, Tensor)
        else float(value)
        for key, value in diagnostics.items()
    }


def for_history(record: Mapping[str, float], metrics: Collection[str]) -> dict[str, float]:
    """A diagnostic loses its owner's prefix wherever its own name is free."""

    def name(key: str) -> str:
        if not key.startswith((ATTACK, STRATEGY)):
            return key
        own = key.partition(".")[2]
        the_rule_s = key.startswith(ATTACK) and STRATEGY + own in record
        return key if own in _OURS or own in metrics or the_rule_s else own

    return {name(key): value for key, value in record.items()}
