"""`fedpoison list`"""

import textwrap
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from rich.console import Console
from rich.table import Table

from fedpoison import scenarios
from fedpoison.algorithms import Algorithm
from fedpoison.clients import Attack, Inversion
from fedpoison.clients.backdoors import Poison, Sending, Training
from fedpoison.data import Arrays, Data
from fedpoison.data.partitions import Partition
from fedpoison.errors import unknown
from fedpoison.models import Model
from fedpoison.settings import Component, keys, plugins, spelling
from fedpoison.strategies import Rule
from fedpoison.training import Send
from fedpoison.training.augment import Augment
from fedpoison.training.constraints import Constraint
from fedpoison.training.optimizer import OPTIMIZERS
from fedpoison.training.schedules import Schedule

KINDS: dict[str, type[Component]] = {
    "Rules": Rule,
    "Attacks": Attack,
    "Algorithms": Algorithm,
    "A backdoor's poisons": Poison,
    "A backdoor's trainings": Training,
    "A backdoor's ways of sending": Sending,
    "Inversions": Inversion,
    "Steps of send": Send,
    "Models": Model,
    "Data": Data,
    "Partitions": Partition,
    "Augmentations": Augment,
    "Schedules": Schedule,
    "Constraints": Constraint,
}

Sections = dict[str, dict[str, str]]  # by heading, each name with what it is


def show(asked: str | None) -> None:
    """One kind in full, or "all". With None, only the names."""
    console = Console(markup=False, highlight=False)
    kinds: dict[str, Callable[[], Sections]] = {"scenarios": _scenarios}
    kinds |= {_word(kind): partial(_components, title, kind) for title, kind in KINDS.items()}
    kinds["optimizers"] = lambda: {"Optimizers": dict.fromkeys(sorted(OPTIMIZERS), "")}
    if asked is None:
        names = {
            word: [n for rows in sections().values() for n in rows]
            for word, sections in kinds.items()
        }
        _section(console, "Names", [(word, ", ".join(listed)) for word, listed in names.items()])
        console.print("\nTo have one kind explained: fedpoison list attacks")
        return
    for word in kinds if spelling(asked) == "all" else [_meant(asked, kinds)]:
        for heading, rows in kinds[word]().items():
            _section(console, heading, rows.items())


def _word(kind: type[Component]) -> str:
    return "rules" if kind is Rule else "data" if kind is Data else f"{kind.kind}s"


def _meant(asked: str, words: Collection[str]) -> str:
    spelt = spelling(asked)
    spelt = "rules" if spelt in ("strategy", "strategies", "defences", "defenses") else spelt
    for word in (spelt, f"{spelt}s"):
        if word in words:
            return word
    raise unknown("kind", asked, [*words, "all"])


def _scenarios() -> Sections:
    """By the paper that each is about."""
    return {
        f"Scenarios: {paper}": {name: _headline(scenarios.load(name)) for name in names}
        for paper, names in scenarios.by_paper().items()
    }


def _components(title: str, kind: type[Component]) -> Sections:
    rows = {name: _headline(c) + _parameters(c) for name, c in kind.built_in().items()}
    rows |= {name: f"From {p.value}" for name, p in plugins.installed(kind.group).items()}
    return {title: dict(sorted(rows.items()))}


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
