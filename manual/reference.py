"""The reference, from the code: each public name, and each name that a setting may take."""

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from fedpoison import Experiment
from fedpoison.cli.listing import KINDS
from fedpoison.data import Table
from fedpoison.reports import papers
from fedpoison.settings import Component, Settings, keys
from tests.public import MODULES, members_of

PLACES = {  # where each kind of component is given
    "strategy": "strategy = {}",
    "poison": 'attack = {{ name = "backdoor", poison = {} }}',
    "training": 'attack = {{ name = "backdoor", training = {} }}',
    "sending": 'attack = {{ name = "backdoor", sending = {} }}',
    "inversion": "poison_data = {{ inversion = {} }}",
    "schedule": "optimizer = {{ schedule = {} }}",
}
NEEDED = {  # what a component cannot be made without
    "columns": "(values={alcohol=4})",
    "edge-case": "(cases=fashion-mnist)",
    "edge-cases": "(cases=fashion-mnist)",
    "indices": "(parts=[[0, 1], [2, 3]])",
    "leaf": "(path=femnist/data)",
    "mixed": "(attacks=[ipm, alie], shares=[3, 1])",
    "noise": "(sigma=0.5)",
    "optimal": "+ipm",
    "pattern": "(pattern=[1, 1], mask=[0, 1])",
    "phrase": "(prompt=[4, 2], completion=[7])",
    "pixels": "(at=[[0, 0], [0, 1]])",
    "table": "(path=wine.csv, label=target, classes=true)",
}
_FIELD = re.compile(r"^    (\w+)(?:: (.*?)| = .*?)(?: = field\(.*\))?(?:  # (.*))?$", re.MULTILINE)
_OPTIONS = "members: {members}\n      inherited_members: true\n      show_if_no_docstring: true"
_ELSEWHERE = {Experiment: "scenarios.md#keys", Table: "tables.md"}


class Page(NamedTuple):
    """One of the site's, as Markdown."""

    title: str
    path: str
    text: str


@cache
def pages() -> list[Page]:
    """One for each kind of component, and one for each public module."""
    made = [_of_kind(title, kind) for title, kind in KINDS.items()]
    modules = ["fedpoison", *(f"fedpoison.{name}" for name in MODULES.split())]
    return made + [_of_module(name) for name in modules]


def example(component: type[Component]) -> str:
    """How a setting names it."""
    return component.name + NEEDED.get(component.name, "")


def _of_kind(title: str, kind: type[Component]) -> Page:
    parts = [f"# {title}"]
    for name, component in sorted(kind.built_in().items()):
        line = PLACES.get(kind.kind, f"{kind.kind} = {{}}").format(f'"{example(component)}"')
        cited = [_cited(p) for p in papers.every() if f"{kind.kind} {name}" in p.uses]
        parts += [f"## {name}", _plain(inspect.getdoc(component) or ""), *_parameters(component)]
        parts += [f"```toml\n{line}\n```", *cited]
    return Page(title, f"reference/{kind.kind}.md", "\n\n".join(parts))


def _of_module(name: str) -> Page:
    module = import_module(name)
    parts, named = [f"# {name}", module.__doc__ or ""], []
    for key in module.__all__:
        thing = getattr(module, key)
        if isinstance(thing, type) and issubclass(thing, Component) and "name" in vars(thing):
            named.append(f"| `{key}` | [`{thing.name}`]({thing.kind}.md#{thing.name}) |")
            continue
        members = members_of(key, thing)
        options = _OPTIONS.format(members=members or False)
        parts += [
            f"::: {thing.__module__}.{key}\n    options:\n      {options}",
            *_parameters(thing),
        ]
    if named:
        rows = "\n".join(["| class | in a setting |", "| --- | --- |", *named])
        parts += ["## Components", "Each takes its parameters as keywords.", rows]
    return Page(name, f"reference/{name}.md", "\n\n".join(parts))


def _fields(thing: Any) -> list[str]:
    """A table's row for each of a dataclass, a named tuple or an enumeration, with its comment."""
    kinds = ("__dataclass_fields__", "_fields", "__members__")
    listed = [own for kind in kinds if isinstance(own := getattr(thing, kind, ()), Iterable)]
    names = {name for own in listed for name in own if name[0] != "_"}
    lines = _FIELD.findall(inspect.getsource(thing)) if names else []
    return [
        f"| `{name}` | {f'`{kind}`' if kind else ''} | {_plain(comment)} |"
        for name, kind, comment in lines
        if name in names
    ]


def _parameters(thing: Any) -> Iterator[str]:
    if thing in _ELSEWHERE:
        yield f"[Its own page](../{_ELSEWHERE[thing]}) explains each parameter."
    elif fields := _fields(thing):
        yield "\n".join(["| name | declared as | |", "| --- | --- | --- |", *fields])
    elif isinstance(thing, type) and issubclass(thing, Settings) and thing.model_fields:
        rows = [
            f"| `{key}` | {'needed' if field.is_required() else _shown(field.default)} |"
            for key, field in thing.model_fields.items()
        ]
        yield "\n".join(["| parameter | default |", "| --- | --- |", *rows])


def _shown(default: Any) -> str:
    if default is None:
        return "not given"
    return f"`{default:.4g}`" if isinstance(default, float) else f"`{keys.show(default)}`"


def _cited(paper: papers.Paper) -> str:
    number = paper.fields.get("eprint")
    return f"*Paper:* {paper}." + f" [arXiv:{number}](https://arxiv.org/abs/{number})" * bool(
        number
    )


def _plain(text: str) -> str:
    """A formula's brackets and stars are no Markdown."""
    parts = text.split("`")
    parts[::2] = [part.replace("*", r"\*").replace("[", r"\[") for part in parts[::2]]
    return "`".join(parts)
