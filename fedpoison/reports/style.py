"""One look for every figure."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from fedpoison import metrics
from fedpoison.reports.estimates import by_group
from fedpoison.support.files import atomic
from fedpoison.sweeps.store.folder import MARK

__all__ = ["by_group", "label", "panels"]

COLUMN, PAGE = 3.3, 6.9  # inches, as in a two-column paper
# Okabe and Ito's palette, which stays distinct with colour blindness.
COLOURS = ["#0072B2", "#009E73", "#E69F00", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999"]
MARKERS = "osDvP*h<pd>H"  # with the dashes, so that lines differ in grey too
GREY = "#555555"
SMALL = 7  # points, the least of any text
LETTERS_PER_INCH = 14  # of a title
_LABEL_LETTERS_PER_INCH = 16
_DASHES = ["-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 1))]
_DPI = 240
_MAY_BREAK = "\v"  # a space to textwrap, and taken out afterwards
_TICK_HEIGHT, _TICK_WIDTH, _DIGIT_WIDTH = 0.17, 0.3, 0.065  # inches
_BESIDE_AXES = 0.4  # inches of a row of panels, for its titles and its x axis
_TICK_STEPS: list[tuple[float, ...]] = [
    (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9),
    *((1, 1.5, 2, 3, 4, 5, 7), (1, 2, 5), (1, 3)),
]
_TICKS: dict[Any, float] = {
    f"{axis}tick.{key}": points
    for axis in "xy"
    for key, points in {
        "labelsize": SMALL,
        "major.size": 2,
        "major.pad": 2,
        "minor.size": 1,
    }.items()
}
_places: ContextVar[Sequence[str]] = ContextVar("places", default=())
_METADATA = {".png": {"Software": MARK}, ".pdf": {"Creator": MARK}}

_LABELS = {
    "model.dim": "model dimension d",
    "data.dim": "dimension",
    "data.size": "honest data",
    "gradient_gap": "largest gradient gap found",
    "model.width": "hidden units",
    "data.decay": "decay ω",
    "data.heterogeneity": "heterogeneity",
    "honest_distance": "shift",
    "attacker_weight": "attackers' weight",
    "poisons": "attackers P",
    "partition.alpha": "Dirichlet α",
    "optimizer.lr": "learning rate",
    "local.optimizer.lr": "local learning rate",
    "algorithm.strength": "strength λ",
    "sampled": "sources in a round",
    "batch": "batch size",
    "send.sigma": "noise σ",
    "send.radius": "clipping radius",
    "send.share": "share of coordinates sent",
    "send.bits": "bits a coordinate",
    "strategy.f": "attackers assumed, f",
    "poisoners_per_honest": "attackers per honest, P*/H",
    "poisons_needed": "attackers needed",
    "poisons_that_arrive": "fewest attackers that arrive",
}


def is_share(metric: str) -> bool:
    """Whether it runs from 0 to 1, and so needs no log scale."""
    return metrics.named(metric).is_share or metric == "attacker_weight"


def label(key: str) -> str:
    """The plain name of a metric or a key, for an axis.

    Examples:
        >>> label("poisons")
        'attackers P'
    """
    named = "" if key.startswith((metrics.VALIDATION, metrics.GLOBAL)) else metrics.named(key).label
    return named or _LABELS.get(key, re.sub(r"[_.]", " ", key))


@contextmanager
def styled() -> Iterator[None]:
    """Matplotlib's settings, for a while."""
    with mpl.rc_context(
        {
            "axes.prop_cycle": cycler(color=COLOURS),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "axes.linewidth": 0.6,
            "axes.titlesize": 8,
            "axes.titley": 1.0,  # or else each drawing searches for the title's place
            "axes.titlepad": 3,
            "axes.labelpad": 2,
            "figure.autolayout": False,
            "figure.constrained_layout.use": False,
            "figure.titlesize": 8.5,
            "font.size": 8,
            "grid.alpha": 0.25,
            "grid.linewidth": 0.5,
            "legend.frameon": False,
            "legend.fontsize": SMALL,
            "lines.linewidth": 1.1,
            "lines.markersize": 3.5,
            "pdf.fonttype": 42,
            "text.parse_math": False,  # a user's names stay text
            **_TICKS,
        }
    ):
        yield


class Styled(Figure):
    """Its fonts are embedded, whoever saves it."""

    panel_height: float | None = None  # inches

    def savefig(self, *given: Any, **keywords: Any) -> None:  # type: ignore[override]
        with styled():
            super().savefig(*given, **keywords)


def figure(width: float, height: float, title: str = "") -> Styled:
    """In inches."""
    made = Styled(figsize=(width, height), layout="constrained")
    made.suptitle(title)
    return made


def panels(count: int, title: str = "", columns: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with so many axes, in at most so many `columns`.

    One panel is as wide as a paper's column, and several fill its page, with no holes.

    Examples:
        >>> figure, (left, right) = panels(2, "Before and after")
    """
    rows = math.ceil(count / (columns or (2 if count == 4 else 3 if count % 3 == 0 else 4)))
    lengths = [count // rows + (row < count % rows) for row in range(rows)]
    if columns and count % rows and count % columns > 1:  # panels that belong together stay in line
        lengths = [columns] * (rows - 1) + [count % columns]
    height = 2.3 if lengths[0] < 3 and rows == 1 else 1.9 if lengths[0] < 4 else 1.6
    made = figure(COLUMN if count == 1 else PAGE, height * rows, title)
    made.panel_height = height - _BESIDE_AXES
    if not count % rows:
        return made, [made.add_subplot(rows, lengths[0], place + 1) for place in range(count)]
    bands = made.add_gridspec(rows, 1)
    grids = [bands[row].subgridspec(1, length) for row, length in enumerate(lengths)]
    return made, [made.add_subplot(grid[place]) for grid in grids for place in range(grid.ncols)]


@contextmanager
def placing(names: Sequence[str]) -> Iterator[None]:
    """Each of these has one look in every figure that is drawn meanwhile."""
    token = _places.set(names)
    try:
        yield
    finally:
        _places.reset(token)


def look(name: str, place: int) -> dict[str, Any]:
    """The colour, marker and dashes of the line at a place, unless its name has them already."""
    names = _places.get()
    place = names.index(name) if name in names else place
    return {
        "color": COLOURS[place % len(COLOURS)],
        "marker": MARKERS[place % len(MARKERS)],
        "linestyle": _DASHES[place % len(_DASHES)],
    }


def sparse_markers(place: int, points: int) -> tuple[int, int]:
    """For `markevery` on a curve of many points, so that neighbours' markers do not meet."""
    step = max(1, points // 3)
    return step * (1 + place % 5) // 6, step


def plain_ticks(axis: Axis) -> None:
    """Label a log axis with plain numbers: as many as there is room for."""
    if axis.get_scale() != "log":
        return
    low, high = sorted(axis.get_view_interval())
    box = axis.axes.get_position().transformed(axis.axes.figure.transSubfigure)
    if axis is axis.axes.xaxis:
        outermost = math.ceil(math.log10(low)), math.floor(math.log10(high))
        ends = [number(10.0**power) for power in outermost]
        digits = max(len(end) - (end.count(",") + end.count(".")) / 2 for end in ends)
        dots, room = box.width, max(_TICK_WIDTH, _DIGIT_WIDTH * digits)
    else:
        dots, room = box.height, _TICK_HEIGHT
    a_decade = dots / axis.axes.figure.dpi / max(math.log10(high / low), 1e-9) / room
    fitting = (s for s in _TICK_STEPS if a_decade * np.diff(np.log10([*s, 10])).min() >= 1)
    if a_decade < 1 and axis is axis.axes.xaxis:  # Matplotlib spaces them for short labels
        axis.set_major_locator(LogLocator(base=10 ** math.ceil(1 / a_decade)))
    else:
        axis.set_major_locator(LogLocator(subs=next(fitting, (1,))))
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axis.set_minor_formatter(NullFormatter())


def qualify(figure: Figure, remark: str) -> None:
    """Adds a remark, such as "one seed", to the first line of its title."""
    first, *rest = figure.get_suptitle().split("\n")
    figure.suptitle("\n".join([f"{first} ({remark})" if first else remark.capitalize(), *rest]))


def wrapped(title: str, width: int) -> str:
    """Each line broken to at most this many letters, into parts of about one length."""
    return "\n".join(_evenly(line, width) for line in title.split("\n"))


def _evenly(line: str, width: int) -> str:
    # A long name such as nnm+cwtm(f=2) has no space, and breaks best between its parts.
    line = " ".join(
        re.sub(r"(?<=\+)|(?<=,)(?!\d{3}\b)|(?<=\w)(?=\()", _MAY_BREAK, word)
        if len(word) > width
        else word
        for word in line.split(" ")
    )
    wrap = partial(textwrap.wrap, line, break_on_hyphens=False, replace_whitespace=False)
    parts = wrap(width)
    for narrower in range(width - 1, 0, -1):
        tried = wrap(narrower, break_long_words=False)
        if len(tried) != len(parts) or any(len(part) > width for part in tried):
            break
        parts = tried
    return "\n".join(parts).replace(_MAY_BREAK, "")


def number(value: float | str) -> str:
    """As a tick or a cell shows it."""
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if 1e5 <= value < 1e9 else f"{value:,g}".replace("e-0", "e-")


def finish(figure: Figure) -> Figure:
    """With its titles and labels broken to fit, and plain ticks."""
    width = figure.get_figwidth()
    if title := wrapped(figure.get_suptitle(), int(LETTERS_PER_INCH * width)):
        figure.suptitle(title)
        figure.set_figheight(figure.get_figheight() + 0.15 * (1 + title.count("\n")))
    for axes in figure.axes:
        if grid := axes.get_gridspec():
            room = LETTERS_PER_INCH * (width / grid.ncols - 0.2)
            axes.title.set_text(wrapped(axes.get_title(), max(12, int(room))))
        if height := getattr(figure, "panel_height", None):
            label = wrapped(axes.get_ylabel(), int(_LABEL_LETTERS_PER_INCH * height))
            axes.yaxis.label.set_text(label)
        plain_ticks(axes.xaxis)
        plain_ticks(axes.yaxis)
    return figure


def save(figure: Figure, folder: Path, name: str = "figure") -> list[Path]:
    """As PNG, and as a PDF without its title, since a paper has captions."""
    figure.set_dpi(_DPI)
    renderer = FigureCanvasAgg(figure).get_renderer()
    if engine := figure.get_layout_engine():  # once, and not twice for each format
        engine.execute(figure)
        figure.set_layout_engine(None)
    png, pdf = (folder / f"{name}.{suffix}" for suffix in ("png", "pdf"))
    with atomic(png) as file:
        figure.savefig(file, format="png", dpi=_DPI, metadata=_METADATA[".png"])
    title, below = figure._suptitle, None  # type: ignore[attr-defined]
    if title and title.get_text():
        top = title.get_window_extent(renderer).y0 / _DPI
        below = Bbox.from_bounds(0, 0, figure.get_figwidth(), top)
        title.set_visible(False)
    with atomic(pdf) as file:
        figure.savefig(file, format="pdf", dpi=_DPI, metadata=_METADATA[".pdf"], bbox_inches=below)
    return [png, pdf]
