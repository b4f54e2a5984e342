"""Poisoned inputs, where they are images."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from fedpoison.data import Samples
from fedpoison.data.pictures import are_images, pictures
from fedpoison.reports import layout, style
from fedpoison.sweeps.store.outcome import Outcome

_MAX_BANDS, _MAX_IMAGES = 8, 8

Band = tuple[Samples, Sequence[int]]
"""Some data, and the shape of one input."""


def bands(title: str, named: Mapping[str, Band]) -> Figure | None:
    """A row of labelled images for each name."""
    shown = {name: band for name, band in named.items() if are_images(band[1])}
    if not shown:
        return None
    most = max(len(samples) for samples, _ in shown.values())
    figure = style.figure(style.PAGE, 1.15 * len(shown), title)
    rows = figure.subfigures(len(shown), squeeze=False)[:, 0]
    for row, (name, (samples, shape)) in zip(rows, shown.items(), strict=True):
        row.suptitle(style.wrapped(name, 100), fontsize=8)
        for place, image in enumerate(pictures(samples, shape)):
            axes = row.add_subplot(1, most, place + 1)
            axes.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            label = samples.labels[place]
            axes.set(xticks=[], yticks=[], xlabel="" if label.ndim else style.number(label.item()))
    return figure


def figures(outcome: Outcome) -> dict[str, Figure]:
    """The first poisons of the first few cells that keep them."""
    named: dict[str, Band] = {}
    seen: set[str] = set()
    for where, key in outcome.runs:
        if (name := layout.cell(where)) in seen or not outcome.store.holds(key):
            continue
        seen.add(name)
        shape = outcome.store.about(key).get("data", {}).get("shape", ())
        if are_images(shape) and (poisons := outcome.store.poisons(key)):
            low, high = (f"{end:.3g}".replace("-", "−") for end in poisons.inputs.aminmax())
            title = ": ".join(filter(None, [name, f"pixels from {low} to {high}"]))
            named[title] = poisons.part(0, _MAX_IMAGES), shape
        if len(named) == _MAX_BANDS:
            break
    figure = bands("Poisoned training data, with their labels", named)
    return {"poisons": figure} if figure else {}
