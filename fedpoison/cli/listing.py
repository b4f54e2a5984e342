"""`fedpoison list`"""

import textwrap
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.table import Table

from fedpoison import scenarios
from fedpoison.clients import Attack, Inversion
from fedpoison.clients.backdoors import Poison, Sending, Training
from fedpoison.data import Arrays, Data
from fedpoison.data.partitions import Partition
from fedpoison.models import Model
from fedpoison.settings import Component, keys, plugins
from fedpoison.strategies import Rule
from fedpoison.training import Send
from fedpoison.training.constraints import Constraint
from fedpoison.training.optimizer import OPTIMIZERS
from fedpoison.training.schedules import Schedule

KINDS: dict[str, type[Component]] = {
    "Rules": Rule,
    "Attacks": Attack,
    "A backdoor's poisons": Poison,
    "A backdoor's trainings": Training,
    "A backdoor's ways of sending": Sending,
    "Inversions": Inversion,
    "Steps of send": Send,
    "Models": Model,
    "Data": Data,
    "Partitions": Partition,
    "Schedules": Schedule,
    "Constraints": Constraint,
}


def show() -> None:
    """Print every name that a setting may take."""
    console = Console(markup=False, highlight=False)
    scripts = ((name, _headline(scenarios.load(name))) for name in scenarios.built_in())
    _section(console, "Scenarios", scripts)
    for heading, kind in KINDS.items():
        rows = {name: _headline(c) + _parameters(c) for name, c in kind.built_in().items()}
        rows |= {name: f"From {p.value}" for name, p in plugins.installed(kind.group).items()}
        _section(console, heading, sorted(rows.items()))
    _section(console, "Optimizers", [("torch.optim", ", ".join(sorted(OPTIMIZERS)))])


def _section(console: Console, heading: str, rows: Iterable[tuple[str, str]]) -> None:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(style="cyan", min_width=18, no_wrap=True)
    for row in rows:
        table.add_row(*row)
    console.print(heading, style="bold")
    console.print(table)


def _headline(thing: object) -> str:
    return (thing.__doc__ or "").partition("\n")[0]


def _parameters(component: type[Component]) -> str:
    fields = () if issubclass(component, Arrays) else component.model_fields.items()
    shown = [
        key if f.default in (None, ()) or f.is_required() else f"{key}={_shown(f.default)}"
        for key, f in fields
    ]
    return f" [{', '.join(shown)}]" if shown else ""


def _shown(default: Any) -> str:
    if isinstance(default, tuple) and isinstance(default[0], Component):
        return "+".join(map(_shown, default))
    return textwrap.shorten(str(keys.show(default)), 24, placeholder=" …")
