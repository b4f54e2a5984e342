"""What the attackers sent, and what got through."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fedpoison.reports import layout, legends, style
from fedpoison.sweeps.store.outcome import Outcome

_COLUMNS, _MAX_FIGURES, _MAX_POINTS = 4, 6, 200
_COLOURS = {"honest": style.COLOURS[0], "attackers": style.COLOURS[3]}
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
        (name, trace) for name, key in drawn if (trace := outcome.store.trace(key)) is not None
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
    figure = Figure(figsize=(max(6.4, 0.8 + 3 * len(shown)), 7.6), layout="constrained")
    figure.suptitle(f"What the attackers sent, and what got through{some}")
    grid = figure.subplots(3, len(shown), sharex="col", sharey="row", squeeze=False)
    for (norms, cosines, weights), (name, trace) in zip(grid.T, shown.items(), strict=True):
        step = -(-int(trace["round"].max()) // _MAX_POINTS)
        trace = trace.assign(time=(trace["round"] - 1) // step * step + (step + 1) / 2)
        _spread(norms, trace, "norm")
        _spread(cosines, trace, "cosine")
        _weight(weights, trace)
        norms.set_title(style.wrapped(name, 36), fontsize=10)
        cosines.set(ylim=(-1.05, 1.05))
    if any(trace["norm"].between(0, float("inf"), "neither").any() for trace in shown.values()):
        grid[0, 0].set_yscale("log")
    names = ("norm of a row", "cosine with\nthe honest mean", "attackers' share\nof the weight")
    for axes, name in zip(grid[:, 0], names, strict=True):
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
        note = "this rule gives no weights"
        axes.text(0.5, 0.7, note, transform=axes.transAxes, ha="center", color=style.GREY)
    axes.set(xlabel="round", ylim=(-0.03, 1.03))
    axes.locator_params("x", integer=True)
