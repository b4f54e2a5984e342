"""`fedpoison compare`"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fedpoison.cli import output
from fedpoison.comparison import report, running
from fedpoison.comparison.design import Comparison
from fedpoison.comparison.suites import named_or_auto
from fedpoison.comparison.tuning import Tuning
from fedpoison.errors import ConfigError
from fedpoison.settings import parsing
from fedpoison.settings.keys import assign, canonical, label_of, unlabelled
from fedpoison.sweeps import Scenario, Sweep
from fedpoison.sweeps.store.runs import Runtime, Store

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
    scenario: Scenario | None,
    strategies: Sequence[str],
    attacks: Sequence[str],
    overrides: Sequence[str],
    seeds: int | None,
    rows: str | None = None,
    columns: str | None = None,
) -> Comparison:
    """Strategies and attacks that the options leave out come from the scenario, or are `auto`."""
    base, *others = scenario.panels if scenario else [_DEFAULT]
    if others:
        raise ConfigError(f"a comparison takes one sweep, but the scenario has {len(others) + 1}")
    changes, alone = [*map(parsing.override, overrides)], Scenario(panels=[base])
    for key, value in changes:
        alone = alone.override(key, value)
    (base,) = alone.panels
    axes, listed = dict(base.axes), []
    for key, given in (("strategy", strategies), ("attack", attacks)):
        swept = axes.pop(key, [v for k, v in base.settings.items() if canonical(k) == key])
        specs = _typed(given) or (named_or_auto if key == "attack" else list)([*swept])
        for changed, value in changes:
            if canonical(changed).startswith(f"{key}.") and canonical(changed) not in axes:
                specs = [_changed(key, spec, canonical(changed), value) for spec in specs]
        listed.append(specs)
    base = replace(base, axes=axes, seeds=seeds or base.seeds)
    return Comparison(base, listed[0], listed[1], rows or (), columns or ())


def _typed(options: Sequence[str]) -> list[Any]:
    """Each may start with a label, as in `Ours=mine.py:Rule`."""
    specs = []
    for item in (item for option in options for item in parsing.items(option)):
        labelled = re.fullmatch(r"([^=(\[{/]+)=(.+)", item)
        spec = parsing.value(labelled[2] if labelled else item)
        specs.append({labelled[1].strip(): spec} if labelled else spec)
    return specs


def _changed(key: str, spec: Any, dotted: str, value: Any) -> Any:
    changed = assign({key: unlabelled(key, spec)}, dotted, value)[key]
    return changed if (label := label_of(key, spec)) is None else {label: changed}


def searched(scenario: Scenario | None, options: Sequence[str]) -> dict[str, Any]:
    """A file's [search], with each `--search` over it."""
    typed = [*(scenario.search.items() if scenario else ()), *map(parsing.override, options)]
    return {canonical(key): values for key, values in typed}


def run(
    design: Comparison,
    store: Store,
    runtime: Runtime,
    jobs: int | None,
    *,
    dry: bool,
    tuning: Tuning | None = None,
    metric: str | None = None,
) -> int:
    """The command's exit status."""
    if dry:
        plan = running.plan(design, tuning, metric)
        return 0 if output.dry_run(plan, store, runtime, jobs) else 2
    outcome = running.run(design, tuning, metric, store, runtime, jobs)
    output.show(report.report(outcome), outcome)
    return int(bool(outcome.failures))
