"""A round's numbers, among which an attack's or a rule's own never take another's name."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from fedpoison.errors import ClientError

Record = Mapping[str, float | Tensor]
"""A round's numbers. They stay on their device until all are read together."""

ATTACK, STRATEGY = "attack.", "strategy."
ALL_DROPPED = "all_poisons_dropped"
WITHHELD = "attack_withheld"
GROUP_WITHHELD = "group_withheld"
TOO_FEW = "too_few_rows"
RULE_SECONDS = "rule_seconds"  # the one column that differs when a run is repeated
CAUTIONS = {
    GROUP_WITHHELD: "a group of the attackers had no attack to send,",
    ALL_DROPPED: "every poison held NaN or infinity, and was dropped before the rule,",
    TOO_FEW: "too few participants answered for the rule, so the model stayed as it was,",
}
"""A history's columns that make a result doubtful, and what a user is told of each."""

_OURS = {
    *("round", "peak", "overflowed", "aggregate_norm", "lr", "dropped", "refused", *CAUTIONS),
    *("honest_distance", "attacker_weight", RULE_SECONDS),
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
        bare = key.partition(".")[2]
        rule_has_it = key.startswith(ATTACK) and STRATEGY + bare in record
        return key if bare in _OURS or bare in metrics or rule_has_it else bare

    return {name(key): value for key, value in record.items()}


def read(record: Record) -> dict[str, float]:
    """As plain numbers, with one transfer for all of those that are on a device."""
    return reader(record)()


def reader(record: Record) -> Callable[[], dict[str, float]]:
    """What does `read`, now or after a replay of the work that gave the record."""
    away = {k: v for k, v in record.items() if isinstance(v, Tensor) and not v.is_cpu}
    if not away:
        return lambda: {key: float(value) for key, value in record.items()}
    packed = torch.stack([value.double() for value in away.values()])

    def plain() -> dict[str, float]:
        fetched = dict(zip(away, packed.cpu().tolist(), strict=True))
        return {key: fetched[key] if key in away else float(v) for key, v in record.items()}

    return plain
