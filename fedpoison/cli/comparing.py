"""`fedpoison compare`"""

from collections.abc import Sequence
from dataclasses import replace

from fedpoison.cli import running
from fedpoison.comparison.design import Design
from fedpoison.errors import ConfigError
from fedpoison.settings import parsing
from fedpoison.settings.keys import assign, canonical
from fedpoison.sweeps import Sweep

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
    changes = [*map(parsing.override, overrides)]
    for key, value in changes:
        base = base.override(key, value)
    axes, listed = dict(base.axes), []
    for key, given in (("strategy", strategies), ("attack", attacks)):
        swept = axes.pop(key, [v for k, v in base.settings.items() if canonical(k) == key])
        specs = parsing.components(given) or list(swept)
        for changed, value in changes:
            if canonical(changed).startswith(f"{key}."):
                specs = [assign({key: spec}, canonical(changed), value)[key] for spec in specs]
        listed.append(specs)
    return Design(replace(base, axes=axes, seeds=seeds or base.seeds), *listed)
