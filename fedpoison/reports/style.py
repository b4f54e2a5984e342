"""One look for every figure."""

import math
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from fedpoison import metrics
from fedpoison.support.files import atomic
from fedpoison.sweeps.store.folder import MARK

__all__ = ["label", "panels"]

# Okabe and Ito's palette, which stays distinct with colour blindness.
COLOURS = ["#0072B2", "#009E73", "#E69F00", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999"]
MARKERS = "osDvP*h<"  # so that lines differ in grey too
GREY = "#555555"
_DPI = 150
_METADATA = {".png": {"Software": MARK}, ".pdf": {"Creator": MARK}}

_LABELS = {
    "model.dim": "model dimension d",
    "data.dim": "dimension",
    "data.size": "honest data",
    "gradient_gap": "largest gradient gap found",
    "model.width": "hidden units",
    "data.decay": "decay ω",
    "data.heterogeneity": "heterogeneity",
    "honest_distance": "distance from the honest mean",
    "attacker_weight": "attackers' share of the weight",
    "poisons": "attackers P",
    "partition.alpha": "Dirichlet α",
    "optimizer.lr": "learning rate",
    "local.optimizer.lr": "local learning rate",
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
            "axes.titlesize": 11,
            "axes.titley": 1.0,  # or else each drawing searches for the title's place
            "figure.autolayout": False,
            "figure.constrained_layout.use": False,
            "grid.alpha": 0.25,
            "legend.frameon": False,
            "legend.fontsize": 9,
            "lines.markersize": 4.5,
            "pdf.fonttype": 42,
            "text.parse_math": False,  # a user's names stay text
        }
    ):
        yield


def panels(count: int, title: str = "", columns: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with so many axes, in so many `columns`: by default at most three.

    Examples:
        >>> figure, (left, right) = panels(2, "Before and after")
    """
    columns = columns or (count if count <= 3 else 2 if count == 4 else 3)
    rows = math.ceil(count / columns)
    scale = min(1, 2.7 / columns) if columns > 3 else 1
    width = 6.4 if count == 1 else 4.8 * columns * scale
    figure = Figure(figsize=(width, 3.8 * rows * scale + 0.5), layout="constrained")
    figure.suptitle(title)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def plain_ticks(axis: Axis) -> None:
    """Label a log axis with plain numbers, and with enough of them when its range is short."""
    if axis.get_scale() != "log":
        return
    low, high = sorted(axis.get_view_interval())
    steps: tuple[float, ...]
    steps = (1,) if high > 150 * low else (1, 2, 5) if high > 12 * low else (1, 1.5, 2, 3, 4, 5, 7)
    if high < 2.5 * low:
        steps = (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    axis.set_minor_formatter(NullFormatter())


def qualify(figure: Figure, remark: str) -> None:
    """Adds a remark, such as "one seed", to the first line of its title."""
    first, *rest = figure.get_suptitle().split("\n")
    fits = len(first) + len(remark) < 9 * figure.get_figwidth()
    lines = [f"{first} ({remark})"] if first and fits else [first, remark.capitalize()]
    figure.suptitle("\n".join([*lines, *rest]).strip())


def wrapped(title: str, width: int) -> str:
    """Each line broken to this many letters."""
    return "\n".join(
        textwrap.fill(line, width, break_on_hyphens=False) for line in title.split("\n")
    )


def number(value: float | str) -> str:
    """As a tick or a cell shows it."""
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if 1e5 <= value < 1e9 else f"{value:,g}".replace("e-0", "e-")


def save(figure: Figure, folder: Path, name: str = "figure") -> list[Path]:
    """As PNG and PDF."""
    for axes in figure.axes:
        plain_ticks(axes.xaxis)
        plain_ticks(axes.yaxis)
    if engine := figure.get_layout_engine():  # once, and not twice for each format
        figure.set_dpi(_DPI)
        FigureCanvasAgg(figure)
        engine.execute(figure)
        figure.set_layout_engine(None)
    paths = [folder / f"{name}.{suffix}" for suffix in ("png", "pdf")]
    for path in paths:
        with atomic(path) as file:
            figure.savefig(file, format=path.suffix[1:], dpi=_DPI, metadata=_METADATA[path.suffix])
    return paths
