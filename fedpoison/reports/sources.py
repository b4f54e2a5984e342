"""Who holds which classes, and how well the trained model serves each source."""

import json

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedpoison.reports import layout, style
from fedpoison.reports.labels import short
from fedpoison.reports.tables import Table
from fedpoison.settings.keys import show
from fedpoison.sweeps.store.outcome import Outcome

_MAX_CELLS, _MAX_PARTITIONS = 24, 4
_TITLE = "Test accuracy from source to source"


def report(outcome: Outcome) -> tuple[list[Table], dict[str, Figure]]:
    """Of the first seed. Sources that were dealt at random are all alike, and are not shown."""
    store, seed = outcome.store, outcome.runs[0][0].get("seed")
    partitions: dict[str, tuple[str, pd.DataFrame]] = {}
    accuracies: dict[str, pd.Series] = {}
    for where, key in outcome.runs:
        if where.get("seed") != seed or not store.holds(key):
            continue
        settings = store.about(key)["experiment"]
        if settings["partition"]["name"] == "iid" or (sources := store.sources(key)) is None:
            continue
        if not (counts := sources.filter(like="class ")).empty:
            sharing = json.dumps([settings[k] for k in ("data", "partition", "sources")])
            partitions.setdefault(sharing, (show(settings["partition"]), counts))
        if "accuracy" in sources:
            accuracies[layout.cell(where) or "last round"] = sources["accuracy"].dropna()
    if not partitions:
        return [_table(accuracies, seed)] if accuracies else [], {}
    drawn = list(partitions.values())[:_MAX_PARTITIONS]
    boxed = 0 < len(accuracies) <= _MAX_CELLS
    figure, panels = style.panels(len(drawn) + boxed, columns=2)
    for axes, (name, counts) in zip(panels, drawn, strict=False):
        _draw_partition(axes, name, counts)
    if boxed:
        _draw_spread(panels[-1], accuracies)
        rows = -(-len(panels) // 2)
        figure.set_figheight(max(figure.get_figheight(), rows * (0.6 + 0.125 * len(accuracies))))
    return [_table(accuracies, seed)] if accuracies else [], {"sources": figure}


def _table(accuracies: dict[str, pd.Series], seed: object) -> Table:
    rows = [
        [cell, *(f"{value:.3f}" for value in (*each.quantile([0, 0.5, 1]), each.std(ddof=0)))]
        for cell, each in accuracies.items()
    ]
    header = ["", "worst source", "median", "best source", "deviation"]
    return Table(f"{_TITLE}, for seed {seed}", header, rows)


def _draw_partition(axes: Axes, name: str, counts: pd.DataFrame) -> None:
    image = axes.imshow(counts.T, cmap="Blues", aspect="auto", interpolation="nearest", vmin=0)
    axes.set(title=f"partition: {name}", xlabel="source", ylabel="class")
    axes.locator_params(integer=True)
    axes.grid(False)
    axes.figure.colorbar(image, ax=axes, label="training labels")


def _draw_spread(axes: Axes, accuracies: dict[str, pd.Series]) -> None:
    axes.boxplot(
        list(accuracies.values()),
        tick_labels=[*map(short, accuracies)],
        orientation="horizontal",
        whis=(0, 100),
        medianprops={"color": style.COLOURS[0]},
    )
    axes.invert_yaxis()
    axes.set(title="quartiles and range", xlabel="a source's test accuracy")
