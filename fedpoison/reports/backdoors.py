"""A backdoor's figures: how it rose and fell, and what its trigger looks like."""

from collections import defaultdict
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fedpoison.reports import estimates, layout, legends, pictures, style
from fedpoison.reports.labels import short
from fedpoison.settings.keys import show
from fedpoison.sweeps.store.outcome import Outcome

_MAX_ATTACKS, _MAX_LINES = 6, 2 * len(style.COLOURS)
_METRICS = ("attack_success", "accuracy")
_WINDOW: dict[str, Any] = {"color": style.GREY, "alpha": 0.13, "linewidth": 0}

Lines = dict[str, list[str]]
"""The keys of each line's runs, one for each seed."""


def figures(outcome: Outcome, runs: pd.DataFrame) -> dict[str, Figure]:
    """For the first few attacks that have a success. A line is a cell of the other swept keys."""
    if "attack_success" not in runs:
        return {}
    attacks: dict[str, Lines] = defaultdict(lambda: defaultdict(list))
    measured = set(runs["run"][runs["attack_success"].notna() & (runs["status"] != "measured")])
    for where, key in outcome.runs:
        if key in measured:
            line = layout.cell({k: v for k, v in where.items() if k != "attack"})
            attacks[str(where.get("attack", ""))][line].append(key)
    shown = dict(list(attacks.items())[:_MAX_ATTACKS])
    drawn = {"backdoor": shown and _by_round(shown, outcome), "triggers": _triggers(shown, outcome)}
    return {name: figure for name, figure in drawn.items() if figure}


def _by_round(attacks: dict[str, Lines], outcome: Outcome) -> Figure:
    names = list({name: None for lines in attacks.values() for name in lines})[:_MAX_LINES]
    figure = style.figure(style.COLUMN if len(attacks) == 1 else style.PAGE, 3.3)
    grid = figure.subplots(2, len(attacks), sharex=True, sharey="row", squeeze=False)
    handles: dict[str, Any] = {}
    for column, (attack, lines) in zip(grid.T, attacks.items(), strict=True):
        windows = set()
        for name in (name for name in lines if name in names):
            histories = pd.concat([outcome.store.history(key) for key in lines[name]])
            windows.add(tuple(outcome.store.about(lines[name][0]).get("attack_window", ())))
            look = style.look(name, place := names.index(name))
            for axes, metric in zip(column, _METRICS, strict=True):
                if metric in histories:
                    (handles[name],) = _with_band(axes, histories[metric], look, place)
        for first, last in filter(None, windows):
            handles["attack rounds"] = Patch(**_WINDOW)
            for axes in column:
                axes.axvspan(first - 1, last, **_WINDOW)
        column[0].set(title=short(attack), ylim=(-0.03, 1.03))
        column[1].set(xlabel="round")
        column[1].locator_params("x", integer=True, nbins=3)
    for axes, metric in zip(grid[:, 0], _METRICS, strict=True):
        axes.set(ylabel=style.label(metric))
    labels = sorted(filter(None, handles), key=lambda name: name not in names)
    legends.below(figure, {short(label): handles[label] for label in labels})
    return figure


def _with_band(axes: Axes, values: pd.Series, look: dict[str, Any], place: int) -> list[Any]:
    seeds = estimates.by_group(values.dropna().groupby("round"), str(values.name))
    band = {"color": look["color"], "alpha": 0.12, "linewidth": 0}
    axes.fill_between(seeds.index, seeds["low"], seeds["high"], **band)
    return axes.plot(seeds["mean"], markevery=style.sparse_markers(place, len(seeds)), **look)


def _triggers(attacks: dict[str, Lines], outcome: Outcome) -> Figure | None:
    """A row of test images for each attack, from a run in which it did attack if there is one."""
    rows = {}
    for attack, lines in attacks.items():
        abouts = {
            keys[0]: outcome.store.about(keys[0]) for keys in list(lines.values())[:_MAX_LINES]
        }
        key = max(
            abouts,
            key=lambda k: ("attack_window" in abouts[k], bool(abouts[k]["experiment"]["poisons"])),
        )
        samples, shape = outcome.store.triggered(key), abouts[key].get("data", {}).get("shape", ())
        if samples:
            rows[attack or str(show(abouts[key]["experiment"]["attack"]["name"]))] = samples, shape
    return pictures.bands("Poisoned test inputs, with the label that the attackers want", rows)
