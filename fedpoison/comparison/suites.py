"""`auto`, spelt out as the attacks that can be made on a comparison's task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fedpoison.clients import Attack, Auto
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.settings.keys import show


@dataclass
class SpeltOut:
    """All the attacks, and the suite's version, if there was one, and why it skips some."""

    attacks: list[Any] = field(default_factory=list)
    version: int | None = None
    skipped: dict[str, str] = field(default_factory=dict)


def spelt_out(specs: Sequence[Any], task: Experiment) -> SpeltOut:
    """A member that is also listed by itself is there once."""
    result, listed = SpeltOut(), {_folded(spec) for spec in specs}
    for spec in specs:
        suite = Attack.resolve(spec) if _folded(spec).partition("(")[0] == "auto" else None
        if not isinstance(suite, Auto):
            result.attacks.append(spec)
            continue
        result.version = suite.version
        for member in (member for member in suite.members if _folded(member) not in listed):
            listed.add(_folded(member))
            try:
                task.replace(attack=member)
                result.attacks.append(member)
            except ConfigError as error:
                result.skipped[show(member)] = str(error)
    if result.skipped and not result.attacks:
        reasons = "; ".join(dict.fromkeys(result.skipped.values()))
        raise ConfigError(f"none of auto's attacks can be made here: {reasons}")
    return result


def _folded(spec: Any) -> str:
    if isinstance(spec, str) and ".py:" in spec:  # a user's own class may be called Auto
        return spec
    return "".join(str(show(spec)).lower().split())
