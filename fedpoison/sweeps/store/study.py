"""What a command says of its runs, so that their report can be made again without it."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

TRIALS = "tuning.csv"


@dataclass(frozen=True, kw_only=True)
class Study:
    """The facts that every kind of study has."""

    command: str = "not recorded"
    settings: dict[str, str] | None = None  # as text
    corrections: int = 0  # the last that its runs were checked against
    unasked: dict[str, list[str]] = field(
        default_factory=dict
    )  # what runs have from other commands
    cannot_run: dict[str, str] = field(default_factory=dict)  # why, by the key of each such cell
    files: tuple[str, ...] = ()  # that the command wrote itself, which a report leaves alone


@dataclass(frozen=True, kw_only=True)
class SweepStudy(Study):
    """`charts` has each panel's plot, `guides` and `slopes`, by its title."""

    kind: Literal["sweep"] = "sweep"
    title: str = ""
    charts: dict[str, dict[str, Any]] = field(default_factory=dict)
    bare: bool = False  # its figure has no title
    drawn_by: str | None = None  # the script that draws the figure itself
    tables: list[tuple[str, list[str], list[list[str]]]] | None = None  # that a script made
    changed: tuple[str, ...] = ()  # by `--set`
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Board:
    """One point of a comparison's further axes."""

    where: dict[str, Any] = field(default_factory=dict)
    tuned: dict[str, dict[str, Any]] = field(default_factory=dict)  # by strategy
    at_an_end: tuple[str, ...] = ()  # strategies whose choice is at an end of what was tried
    blind: tuple[str, ...] | None = None  # attacks
    auto: int | None = None  # the suite's version
    skipped: dict[str, str] = field(default_factory=dict)  # why, by attack of the suite
    benign: tuple[str, ...] | None = None  # in format 1, the rules whose "none" had attackers


@dataclass(frozen=True, kw_only=True)
class JudgedStudy(Study):
    """`rising` are the user's metrics of which more is better. `undirected` ones do not say."""

    metric: str | None = None
    averages: bool = True  # whether an unconverged run counts by its last fifth
    rising: tuple[str, ...] = ()
    undirected: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RecommendationStudy(JudgedStudy):
    """Its runs are of named recipes. Each dict has some of those names, with what each changes."""

    kind: Literal["recommendation"] = "recommendation"
    recipe: dict[str, str] = field(default_factory=dict)  # the recommended one's keys, as text
    undone: dict[str, str] = field(default_factory=dict)  # the choice that is taken back
    sizes: dict[str, int] = field(default_factory=dict)  # the model's count of parameters
    attackers: dict[str, int] = field(default_factory=dict)  # their number
    notes: tuple[str, ...] = ()
    listings: dict[str, str] = field(default_factory=dict)  # by the name of their file


@dataclass(frozen=True, kw_only=True)
class ComparisonStudy(JudgedStudy):
    """Rules against attacks."""

    kind: Literal["comparison"] = "comparison"
    parts: tuple[Board, ...] = ()
    plot: dict[str, Any] = field(default_factory=dict)
    rows: tuple[str, ...] = ()  # the swept keys that the overview has down its side
    columns: tuple[str, ...] = ()

    @property
    def has_axes(self) -> bool:
        return any(board.where for board in self.parts)


_ANY: TypeAdapter[Study] = TypeAdapter(
    Annotated[SweepStudy | ComparisonStudy | RecommendationStudy, Field(discriminator="kind")]
)


def study_of(stored: dict[str, Any]) -> Study:
    """From an index. A comparison with one board may have that board's facts beside its own."""
    parts = stored.get("parts", [stored])
    tuned = [TRIALS] if any(part.get("tuned") for part in parts) else []  # format 1 left it unnamed
    return _ANY.validate_python({"files": tuned, **stored, "parts": parts})
