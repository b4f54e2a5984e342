"""Sweeps that make one figure, from a script or a TOML file."""

import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.metrics import check_metric
from fedpoison.settings import match_keys, parsing
from fedpoison.settings.keys import canonical
from fedpoison.support.records import is_reserved
from fedpoison.sweeps.plan import naming
from fedpoison.sweeps.plan.paths import TABLE_PATH, is_table, relative_to
from fedpoison.sweeps.plan.plot import ROUND, Plot
from fedpoison.sweeps.plan.sweep import Broken, Cell, Sweep


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One sweep for each panel.

    From the table of results, `draw` may make the figure, and `tabulate` the tables, by title.
    One sweep over strategies and attacks that `is_comparison` is run as by `fedpoison compare`.
    `search` has values for `compare --tune` and `recommend` to try, by dotted key.

    Examples:
        >>> def scenario(quick):  # what a script defines, for `fedpoison run script.py`
        ...     settings = {"data": "logistic", "model": "logistic", "rounds": 9 if quick else 99}
        ...     sweep = Sweep(settings=settings, axes={"strategy": ["mean", "cwmed"]})
        ...     return Scenario(title="The cost of the median", panels=[sweep])
        >>> len(scenario(quick=True).plan())
        2
    """

    panels: Sequence[Sweep]
    title: str = ""
    draw: Callable[[pd.DataFrame], Any] | None = None
    tabulate: Callable[[pd.DataFrame], Mapping[str, pd.DataFrame]] | None = None
    is_comparison: bool = False
    search: Mapping[str, Any] = field(default_factory=dict)
    _is_plotted: bool = False  # by a [plot] table or by options, which are then checked

    def override(self, key: str, value: Any) -> "Scenario":
        """With one dotted key changed in every panel, unless a name would then be false."""
        if (role := canonical(key)).startswith("plot."):
            return self.plotted(Plot(**{role.removeprefix("plot."): value}))
        role = role.removeprefix("sweep.")
        # The name of an axis of variants means nothing to the panels that lack it.
        if any(panel.axis_of_variants(role) for panel in self.panels):
            panels = [
                p.override(key, value) if p.axis_of_variants(role) else p for p in self.panels
            ]
            return replace(self, panels=panels)
        panels = [
            replace(p.override(key, value), title=naming.retitled(p.title, [p], role, value))
            for p in self.panels
        ]
        naming.check_change(self.panels, role)
        title = naming.retitled(self.title, self.panels, role, value)
        return replace(self, panels=panels, title=title)

    def plotted(self, plot: Plot) -> "Scenario":
        """With these choices for its figure, which is then not one that `draw` makes."""
        panels = [panel.plotted(plot) for panel in self.panels]
        return (
            replace(self, panels=panels, draw=None, tabulate=None, _is_plotted=True)
            if plot.given
            else self
        )

    def check_plot(self, plan: Sequence[Cell | Broken]) -> None:
        """That each figure can be drawn from the runs of its `plan`."""
        for panel in self.panels:
            if self._is_plotted or panel.lines or panel.panels:
                plot = panel.plot.among(panel.axes)
                recorded = plot.along == ROUND and is_reserved(plot.metric or "")
                if plot.metric and panel.measure is None and not recorded:
                    setups = [entry.experiment.setup for entry in plan if isinstance(entry, Cell)]
                    check_metric(plot.metric, setups, by_round=plot.along == ROUND)

    def plan(self) -> list[Cell | Broken]:
        """Every run of every panel."""
        return [entry for panel in self.panels for entry in panel.plan()]


def read_toml(path: Path) -> Scenario:
    """Paths in it are relative to the file."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested over {parsing.MAX_DEPTH} deep, the limit") from None
    parsing.check_depth(table)

    known = [*Experiment.model_fields, "seeds", "sweep", "plot", "search"]
    settings = match_keys(relative_to(path.parent, table), known, "scenario")
    axes, seeds = settings.pop("sweep", {}), settings.pop("seeds", 1)
    plot, search = settings.pop("plot", {}), settings.pop("search", {})
    for name, given in (("sweep", axes), ("plot", plot), ("search", search)):
        if not isinstance(given, dict):
            raise ConfigError(f"{path}: {name} must be a table, under the heading [{name}]")
    sweep = Sweep(settings=settings, seeds=seeds)
    flat = list(_flattened(axes))
    for key, values in flat:
        if sum(canonical(key) == canonical(other) for other, _ in flat) > 1:
            raise ConfigError(f"sweep key {key!r} is given twice")
        if canonical(key) == "metrics":
            raise ConfigError(f"{path}: metrics are not swept: list them above [sweep]")
        if canonical(key) == "data.path" and is_table(settings.get("data")):
            values = relative_to(path.parent, values, TABLE_PATH)
        sweep = sweep.override(key, values)
    searched = dict(_flattened(search, until={"low", "high", "name"}))
    return Scenario(panels=[sweep], title=path.stem, search=searched).plotted(Plot(**plot))


def _flattened(
    table: Mapping[str, Any], prefix: str = "", until: Set[str] = frozenset()
) -> Iterator[tuple[str, Any]]:
    """TOML reads `model.dim = […]` as a nested table. One with a key of `until` is a value."""
    for key, value in table.items():
        if isinstance(value, dict) and not until & {*map(canonical, value)}:
            yield from _flattened(value, f"{prefix}{key}.", until)
        else:
            yield prefix + key, value
