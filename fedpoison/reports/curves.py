"""A sweep's figure: a metric against one swept key, with a line for each value of another."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy
from pandas.api.types import is_numeric_dtype

from fedpoison.reports import estimates, legends, style
from fedpoison.reports.labels import short
from fedpoison.reports.layout import Panel, cut_short

History = Callable[[str], pd.DataFrame]

_CEILING = 10  # times the untrained error: far worse runs would flatten the rest of a panel
_UNTRAINED: dict[str, Any] = {"color": style.GREY, "linestyle": "--", "linewidth": 1}
_ABREAST = 0.7  # of the room of a category, in which its points stand side by side
_LETTERS = 44  # that fit side by side under a panel
_GUIDES = [":", "-.", (0, (6, 3))]
_LEAST_SHIFT = 1e-3  # of the largest: one of zero comes out as rounding, far down a log scale
_BAND, _ZERO = "95% interval", "exactly 0"
_MARKS: dict[str, dict[str, Any]] = {
    "untrained": _UNTRAINED,
    _BAND: {
        "color": style.GREY,
        "alpha": 0.2,
        "linewidth": 6,
        "solid_capstyle": "butt",
    },
    "not converged": {"marker": "o", "markerfacecolor": "white", "linestyle": ""},
    "at least: a run ended first": {"marker": 6, "markersize": 7, "linestyle": ""},
    "above the scale": {"marker": "^", "markersize": 5, "linestyle": ""},
    _ZERO: {"marker": "v", "markersize": 5, "linestyle": ""},
    "diverged": {"marker": "X", "markersize": 6, "linestyle": ""},
}


def draw(
    panels: Sequence[Panel],
    title: str,
    history: History,
    lines: Sequence[str] = (),
    columns: int | None = None,
) -> Figure:
    """`lines` may give the order of all the panels' lines."""
    figure, all_axes = style.panels(len(panels), title, columns)
    mark_unconverged = any((panel.runs["status"] == "converged").any() for panel in panels)
    names = list(lines or _line_names(panels))
    # Past the palette, lines of different keys would share a colour in one legend.
    most = len(style.MARKERS if len({p.line for p in panels}) == 1 else style.COLOURS)
    shared = bool(lines) or (len(names) <= most and not any(p.slopes for p in panels))
    used: set[str] = set()
    scales: dict[tuple[str, str], list[Axes]] = {}
    for panel, axes in zip(panels, all_axes, strict=True):
        drawn = _by_round(panel, history) if panel.x is None else panel.with_numbers()
        order = names if shared else list(dict(panel.lines()))
        used |= _draw_panel(axes, drawn, order, mark_unconverged and panel.x is not None)
        if panel.in_percent:
            axes.set(xscale="linear", xlabel="share of attackers")
            axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}%")
            axes.locator_params("x", steps=[1, 2, 5, 10], nbins=6)
        scales.setdefault((panel.sweep, panel.metric), []).append(axes)
    for alike in scales.values():
        _same_scale(alike)
    marks = [
        Line2D([], [], label=name, **{"color": style.GREY, **look})
        for name, look in _MARKS.items()
        if name in used
    ]
    legends.add(figure, all_axes, marks, shared=shared, order=[*map(short, names)])
    return figure


def _line_names(panels: Sequence[Panel]) -> list[str]:
    """In the order of their values where those are numbers of one key, and else as they come."""
    named = {name: runs for panel in panels for name, runs in panel.lines()}
    key, *others = {panel.line for panel in panels}
    if key and not others and all(is_numeric_dtype(runs[key]) for runs in named.values()):
        return sorted(named, key=lambda name: named[name][key].iloc[0])
    return list(named)


def _same_scale(all_axes: Sequence[Axes]) -> None:
    limits = np.array([axes.get_ylim() for axes in all_axes])
    if len({axes.get_yscale() for axes in all_axes}) == 1:
        for axes in all_axes:
            axes.set_ylim(limits.min(), limits.max())
    if len(all_axes) == len(all_axes[0].figure.axes):  # then a row needs one label
        for axes in all_axes:
            if axes.get_subplotspec().colspan.start:  # type: ignore[union-attr]
                axes.set_ylabel("")


def _by_round(panel: Panel, history: History) -> Panel:
    metric = panel.metric
    curves = {key: history(key).get(metric, pd.Series([np.nan])) for key in panel.runs["run"]}
    rows = pd.concat(curves, axis=1).sort_index().dropna(how="all").rename_axis("round")
    # A run that ends early is tested when no other is. One that has converged keeps its last value.
    rows = rows.interpolate("index", limit_area="inside").ffill()
    rows = rows.melt(var_name="run", value_name=metric, ignore_index=False).reset_index()
    runs = panel.runs.drop(columns=metric, errors="ignore").drop_duplicates(
        ["run", panel.line or "run"]
    )
    runs = runs.merge(rows, on="run")
    last = runs.get("rounds_run", 0)
    runs.loc[(runs["status"] == "diverged") & (runs["round"] > last), metric] = np.nan
    runs["doomed"] = runs["status"] == "diverged"
    runs.loc[runs["round"] != last, "status"] = "running"
    return replace(panel, runs=runs, x="round")


def _draw_panel(axes: Axes, panel: Panel, order: list[str], mark_unconverged: bool) -> set[str]:
    """A line's place in `order` gives its colour. Returns the names of the marks that it used."""
    assert panel.x is not None
    metric, numeric = panel.metric, is_numeric_dtype(panel.runs[panel.x])
    categories = [] if numeric else [*panel.runs[panel.x].unique()]
    if categories:
        panel = replace(
            panel, runs=panel.runs.assign(**{panel.x: panel.runs[panel.x].map(categories.index)})
        )
    assert panel.x is not None
    ceiling = _draw_untrained(axes, panel)
    used = {"untrained"} if axes.lines else set()
    marked: Counter[Any] = Counter()
    hides_zero = panel.x != "round" and _is_logarithmic(panel)
    for name, runs in panel.lines():
        row = order.index(name)
        colour, marker, dashes = style.look(name, row).values()
        status = runs["status"]
        cells = runs.assign(diverged=status == "diverged", unconverged=status == "unconverged")
        aside = 0 if numeric else _ABREAST * ((row + 0.5) / len(order) - 0.5)
        groups = cells.groupby(cells[panel.x] + aside)
        diverged = groups["diverged"].any()
        values = estimates.by_group(groups[metric], metric).mask(diverged, axis=0)
        above = (values["mean"] > ceiling) & (panel.x != "round")
        if style.is_share(metric):
            values = values.clip(0, 1)
        label = short(name) or ("measured" if panel.guides else "")
        if panel.slopes:
            label = ": ".join(filter(None, [label, f"slope {panel.slope(runs, metric):.2f}"]))
        axes.plot(
            values["mean"],
            marker=marker if name or panel.x != "round" else "",
            markevery=style.sparse_markers(row, len(values))
            if panel.x == "round"
            else list(~above),
            linestyle=dashes if numeric else "",
            color=colour,
            label=label or None,
        )
        band = axes.fill_between if numeric else axes.vlines
        width = 4 * (not numeric)
        band(values.index, values["low"], values["high"], color=colour, alpha=0.15, linewidth=width)
        if (values["high"] > values["low"]).any():
            used.add(_BAND)

        hollow = values["mean"][groups["unconverged"].any() & ~above].dropna()
        if mark_unconverged and len(hollow):
            axes.plot(hollow, color=colour, marker=marker, markerfacecolor="white", linestyle="")
            used.add("not converged")
        bounds = cells.assign(cut=cut_short(runs, metric)).groupby(cells[panel.x] + aside)["cut"]
        if (cut := bounds.any()).any():
            used.add(mark := "at least: a run ended first")
            axes.plot(values["mean"][cut], color=colour, clip_on=False, **_MARKS[mark])
        zero = (values["mean"] == 0) & hides_zero
        for mark, where in (("diverged", diverged), ("above the scale", above), (_ZERO, zero)):
            edge = 0 if mark == _ZERO else 1
            for x in where.index[where]:
                _mark_frame(axes, x, edge, marked[x, edge], color=colour, **_MARKS[mark])
                marked[x, edge] += 1
                used.add(mark)

    for guide, dashes in zip(panel.guides, cycle(_GUIDES)):
        for row, (_, runs) in enumerate(panel.lines()):
            look: dict[str, Any] = {
                "color": "black",
                "linewidth": 1,
                "label": None if row else guide,
            }
            means = runs.groupby(panel.x)[guide].mean()
            if len(means) == 1:  # a line through one point would not show
                axes.axhline(means.iloc[0], linestyle=dashes, **look)
            else:
                axes.plot(means, linestyle=dashes, **look)
    _frame(axes, panel, ceiling)
    if categories:
        _name_ticks(axes, [short(str(name)) for name in categories])
    return used


def _name_ticks(axes: Axes, names: Sequence[str]) -> None:
    slanted: dict[str, Any] = {"rotation": 25, "ha": "right", "rotation_mode": "anchor"}
    crowded = max(map(len, names)) * len(names) > _LETTERS
    axes.set_xticks(range(len(names)), names, **slanted if crowded else {})
    axes.set_xlim(-0.5, len(names) - 0.5)


def _mark_frame(axes: Axes, x: Any, edge: int, earlier: int, **look: Any) -> None:
    """On the bottom (0) or the top (1), where it is no value, and left of `earlier` marks."""
    frame = axes.get_xaxis_transform()
    place = offset_copy(frame, axes.get_figure(root=True), -5 * earlier, units="points")
    axes.plot([x], [edge], transform=frame)  # unseen: it makes the axis reach x
    axes.plot([x], [edge], transform=place, clip_on=False, in_layout=False, **look)


def _draw_untrained(axes: Axes, panel: Panel) -> float:
    """Returns the top of the scale."""
    column = f"untrained_{panel.metric}"
    if column not in panel.runs or not (panel.runs[column] > 0).any():
        return np.inf
    untrained = panel.runs.groupby(panel.x)[column].mean()
    if np.allclose(untrained, untrained.iloc[0]):
        axes.axhline(untrained.iloc[0], **_UNTRAINED)
    else:
        axes.plot(untrained, **_UNTRAINED)
    return np.inf if style.is_share(panel.metric) else _CEILING * untrained.max()


def _drawn_values(panel: Panel) -> pd.Series:
    drawn = [panel.metric, f"untrained_{panel.metric}", *panel.guides]
    return pd.Series(panel.runs.filter(drawn).to_numpy(float).ravel())


def _is_logarithmic(panel: Panel) -> bool:
    is_positive = _drawn_values(panel).between(0, np.inf, "neither")
    return bool(is_positive.any()) and not style.is_share(panel.metric)


def _frame(axes: Axes, panel: Panel, ceiling: float) -> None:
    assert panel.x is not None
    xs = panel.runs[panel.x]
    if panel.x != "round":  # also where no run has a value to draw
        axes.update_datalim([(xs.min(), 1), (xs.max(), 1)], updatey=False)
    if panel.x != "round" and 0 < 10 * xs.min() <= xs.max():
        axes.set_xscale("log")
    elif panel.x == "round":
        axes.locator_params("x", integer=True, nbins=4)
    elif xs.nunique() == 1:
        axes.set_xticks([xs.min()])
    if _is_logarithmic(panel):
        values = _drawn_values(panel)
        axes.set_yscale("log")
        diverged = (panel.runs["status"] == "diverged").any()
        high = ceiling if diverged and ceiling < np.inf else values[values < np.inf].max()
        if ceiling == np.inf and "doomed" in panel.runs:  # one that diverges leaves by the top
            lasting = panel.runs[panel.metric][~panel.runs["doomed"]]
            high = lasting.max() if 0 < lasting.max() < np.inf else high
        low, high = values[values > 0].min(), min(high, ceiling)
        low = max(low, high * _LEAST_SHIFT) if panel.metric == "honest_distance" else low
        margin = max(high / low, 1.5) ** 0.06
        axes.set_ylim(low / margin, high * margin)
    axes.set(
        title=short(panel.title), xlabel=style.label(panel.x), ylabel=style.label(panel.metric)
    )
