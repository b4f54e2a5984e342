"""The papers behind the components that some runs used. papers.toml lists them."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from fedpoison.reports import latex


@dataclass(frozen=True)
class Paper:
    """`uses` holds the kind and name of each component that it is cited for."""

    key: str
    type: str
    fields: Mapping[str, Any]
    uses: tuple[str, ...]

    def __str__(self) -> str:
        names = [
            name.partition(",")[0].strip("{}") for name in self.fields["author"].split(" and ")
        ]
        authors = f"{names[0]} et al." if len(names) > 3 else ", ".join(names)
        return f"{authors} ({self.fields['year']}). {self.fields['title']}"

    def bibtex(self) -> str:
        """The title is in double braces, which keep its capitals."""
        fields = {key: latex.escaped(str(value)) for key, value in self.fields.items()}
        fields["title"] = f"{{{fields['title']}}}"
        if "eprint" in fields:
            fields["archiveprefix"] = "arXiv"
            if self.type == "misc":  # the older styles print no eprint
                fields["howpublished"] = f"arXiv:{fields['eprint']}"
        lines = "".join(f"  {key} = {{{value}}},\n" for key, value in fields.items())
        return f"@{self.type}{{{self.key},\n{lines}}}"


@cache
def every() -> list[Paper]:
    """In the order of their keys."""
    table = tomllib.loads(files(__package__).joinpath("papers.toml").read_text("utf-8"))
    return [
        Paper(key, type=entry.pop("type"), uses=tuple(entry.pop("uses")), fields=entry)
        for key, entry in table.items()
    ]


def cited(experiments: Iterable[Mapping[str, Any]]) -> list[tuple[Paper, list[str]]]:
    """Each paper with the names that it is cited for, from runs' settings as they are stored."""
    used = {use for settings in experiments for use in _uses(settings)}
    used |= {"tool fedpoison"} if used else set()
    found = [(p, [use.partition(" ")[2] for use in p.uses if use in used]) for p in every()]
    return [(paper, names) for paper, names in found if names]


def _uses(settings: Mapping[str, Any]) -> Iterator[str]:
    """A component's kind is its key, however deep that lies."""
    for key, value in settings.items():
        if value and key in ("local", "proximal", "momentum") and "lr" not in settings:
            yield f"key {key}"
        kind = "attack" if key == "attacks" else key
        for part in value if isinstance(value, list) else [value]:
            if isinstance(part, Mapping):
                if "code" not in part:
                    yield from (f"{kind} {name}" for name in str(part.get("name")).split("+"))
                yield from _uses(part)
            else:
                break
