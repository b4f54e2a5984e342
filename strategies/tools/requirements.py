"""How a rule refuses a round that lacks what it needs."""

from typing import TypeVar

from fedpoison.errors import ConfigError
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Rule

Part = TypeVar("Part")


def given(part: Part | None, rule: Rule, context: Context) -> Part:
    """A part of the context, once that is known to hold all that the rule declares."""
    if (lacking := context.lacks(rule.needs)) or part is None:
        raise ConfigError(f"{rule.title} needs {lacking}, which this Context lacks")
    return part


def check_rows(rule: Rule, n: int, *, least: int = 1, most: int | None = None) -> None:
    """Raise a ConfigError unless n is within these limits."""
    if n < least:
        raise ConfigError(f"{rule.label()} needs n ≥ {least}, but n = {n}")
    if most and n > most:
        raise ConfigError(f"{rule.label()} is for at most {most:,} rows, not {n:,}")
