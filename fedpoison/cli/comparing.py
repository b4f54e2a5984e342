"""`fedpoison compare`"""

from collections.abc import Sequence
from dataclasses import replace

from fedpoison.cli import parsing, running
from fedpoison.comparison.design import Design
from fedpoison.errors import ConfigError
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.keys import canonical

_DEFAULT = Sweep(
    settings={
        "data": {"name": "linear", "size": 2000, "dim": 100, "noise": 0.5},
        "model": "linear",
        "sources": 20,
        "poisons": 5,
        "rounds": 100,
    },
    seeds=3,
)


def design(
    file: str | None,
    strategies: Sequence[str],
    attacks: Sequence[str],
    overrides: Sequence[str],
    seeds: int | None,
) -> Design:
    """Strategies and attacks that the options leave out come from the file."""
    base, *others = running.load(file, quick=False, overrides=[])[0].panels if file else [_DEFAULT]
    if others:
        raise ConfigError(f"a comparison takes one sweep, but {file} has {len(others) + 1}")
    for override in overrides:
        base = base.override(*parsing.override(override))
    axes, listed = dict(base.axes), []
    for key, given in (("strategy", strategies), ("attack", attacks)):
        swept = axes.pop(key, [v for k, v in base.settings.items() if canonical(k) == key])
        listed.append(parsing.components(given) or list(swept))
    return Design(replace(base, axes=axes, seeds=seeds or base.seeds), *listed)
