"""What the attackers sent, and what got through."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedpoison.reports import layout, legends, style
from fedpoison.reports.labels import short
from fedpoison.sweeps.store.outcome import Outcome

_COLUMNS, _MAX_FIGURES, _MAX_POINTS = 4, 6, 200
_COLOURS = {"honest": style.COLOURS[0], "attackers": style.COLOURS[3]}
_SHIFT = "honest_distance"
_HEADCOUNT: dict[str, Any] = {"color": style.GREY, "linestyle": "--", "linewidth": 1}


def figures(outcome: Outcome) -> dict[str, Figure]:
    """A column for the first seed of each cell with attackers, in a few figures at most."""
    firsts: dict[str, str] = {}
    for where, key in outcome.runs:
        settings = outcome.store.about(key)["experiment"] if outcome.store.holds(key) else {}
        asked = settings.get("trace") and "trace" not in outcome.unasked(key)
        if asked and settings["poisons"] and where.get("attack") != "none":
            firsts.setdefault(layout.cell(where, "\n"), key)
    drawn = [*firsts.items()][: _COLUMNS * _MAX_FIGURES]
    traces = [
        (name, trace.join(outcome.store.history(key).filter([_SHIFT]), on="round"))
        for name, key in drawn
        if (trace := outcome.store.trace(key)) is not None
    ]
    traces = [(name, trace) for name, trace in traces if len(trace)]
    some = f" (the first {len(drawn)} of {len(firsts):,} cells)" if len(firsts) > len(drawn) else ""
    return {
        "trace" + (f"-{page}" if page > 1 else ""): _draw(
            dict(traces[start : start + _COLUMNS]), some
        )
        for page, start in enumerate(range(0, len(traces), _COLUMNS), 1)
    }


def _draw(shown: dict[str, pd.DataFrame], some: str) -> Figure:
    rows = 3 + any(_SHIFT in trace for trace in shown.values())
    title = f"What the attackers sent, and what got through{some}"
    figure = style.figure(style.COLUMN if len(shown) == 1 else style.PAGE, 0.5 + rows, title)
    grid = figure.subplots(rows, len(shown), sharex="col", sharey="row", squeeze=False)
    for (norms, cosines, weights, *shifts), (name, trace) in zip(
        grid.T, shown.items(), strict=True
    ):
        step = -(-int(trace["round"].max()) // _MAX_POINTS)
        trace = trace.assign(time=(trace["round"] - 1) // step * step + (step + 1) / 2)
        _spread(norms, trace, "norm")
        _spread(cosines, trace, "cosine")
        _weight(weights, trace)
        if _SHIFT in trace:
            shifts[0].plot(trace.groupby("time")[_SHIFT].mean(), color=_COLOURS["attackers"])
        norms.set_title(short(name))
        (shifts or [weights])[0].set(xlabel="round")
        cosines.set(ylim=(-1.05, 1.05))
    if any(trace["norm"].between(0, float("inf"), "neither").any() for trace in shown.values()):
        grid[0, 0].set_yscale("log")
    names = (
        "norm of a row",
        "cosine with\nthe honest mean",
        "attackers'\nweight",
        "shift from the\nhonest mean",
    )
    for axes, name in zip(grid[:, 0], names, strict=False):
        axes.set(ylabel=name)
    marks = [
        Line2D([], [], color=c, label=f"{who}: median and range") for who, c in _COLOURS.items()
    ]
    marks.append(Line2D([], [], label="attackers' share of the rows", **_HEADCOUNT))
    legends.add(figure, [], marks, shared=True)
    return figure


def _spread(axes: Axes, trace: pd.DataFrame, column: str) -> None:
    for attacks, rows in trace.groupby("attacker"):
        values = rows.groupby("time")[column].agg(["median", "min", "max"])
        colour = _COLOURS["attackers" if attacks else "honest"]
        axes.fill_between(values.index, values["min"], values["max"], color=colour, alpha=0.2, lw=0)
        axes.plot(values["median"], color=colour, marker=("." if len(values) == 1 else ""))


def _weight(axes: Axes, trace: pd.DataFrame) -> None:
    sizes, times = trace["weight"].abs(), trace["time"]
    share = (sizes * trace["attacker"]).groupby(times).sum() / sizes.groupby(times).sum()
    axes.plot(trace.groupby("time")["attacker"].mean(), **_HEADCOUNT)
    axes.plot(share, color=_COLOURS["attackers"], marker=("." if len(share) == 1 else ""))
    if sizes.isna().all():
        note = "the rule has no weights"
        axes.text(
            0.5,
            0.7,
            note,
            transform=axes.transAxes,
            ha="center",
            fontsize=style.SMALL,
            color=style.GREY,
        )
    axes.set(ylim=(-0.03, 1.03))
    axes.locator_params("x", integer=True, nbins=4)
