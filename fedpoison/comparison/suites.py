"""`auto`, spelt out as the attacks that can be made on a comparison's task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedpoison.clients import Attack
from fedpoison.clients.attacks.auto import Auto
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.settings import plugins, spelling
from fedpoison.settings.keys import label_of, show, unlabelled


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
        is_suite = _folded(spec).partition("(")[0] == "auto"
        suite = Attack.resolve(unlabelled("attack", spec)) if is_suite else None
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


def named_or_auto(specs: Sequence[Any]) -> list[Any]:
    """From the attacks in a task's settings. Parameters that come without a name are auto's."""
    named = [spec for spec in specs if _folded(spec) != "none"] or [{}]
    return [
        {"name": "auto", **spec} if isinstance(spec, Mapping) and not _has_name(spec) else spec
        for spec in named
    ]


def _has_name(table: Mapping[str, Any]) -> bool:
    return "name" in map(spelling, table) or label_of("attack", table) is not None


def _folded(spec: Any) -> str:
    """Empty for a user's own class, which may share its name with ours."""
    spec = unlabelled("attack", spec)
    source = spec.get("name") if isinstance(spec, Mapping) else spec
    if isinstance(source, str):
        is_users = ".py:" in source
    else:
        is_users = source is not None and not plugins.is_built_in(
            source if isinstance(source, type) else type(source)
        )
    return "" if is_users else "".join(str(show(spec)).lower().split())
