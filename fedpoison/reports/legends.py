"""Legends, which lie outside the panels and so cover no data."""

from collections.abc import Mapping, Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_SPACING = {"columnspacing": 1.2, "handlelength": 2.6, "handletextpad": 0.5}
_LETTERS_PER_INCH, _HANDLE = 18, 8  # in letters
_ROW = 0.15  # inches


def add(
    figure: Figure,
    all_axes: Sequence[Axes],
    marks: Sequence[Line2D],
    *,
    shared: bool,
    order: Sequence[str] = (),
) -> None:
    """One under the figure, in `order`. Unless they are `shared`, a panel's lines go under it."""
    width = figure.get_figwidth()
    named: dict[str, Line2D] = {}
    rows_under: dict[float, int] = {}  # by the height at which a row of panels stands
    for axes in all_axes:
        entries = {
            name: line
            for line in axes.lines
            if not (name := str(line.get_label())).startswith("_child")
        }
        if shared:
            named |= entries
        elif entries:
            room = 0.8 * width / axes.get_gridspec().ncols  # type: ignore[union-attr]
            place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.25)}
            columns, level = _columns([*entries], room), axes.get_position().y0
            axes.legend(entries.values(), entries, ncols=columns, **place, **_SPACING)  # type: ignore[call-overload]
            rows_under[level] = max(rows_under.get(level, 0), -(-len(entries) // columns))
    figure.set_figheight(figure.get_figheight() + _ROW * sum(rows_under.values()))
    ordered = {name: named[name] for name in order if name in named}
    below(figure, ordered | named | {str(mark.get_label()): mark for mark in marks})


def below(figure: Figure, named: Mapping[str, Artist]) -> None:
    """The figure grows to make room for it."""
    if named:
        columns = _columns([*named], figure.get_figwidth())
        figure.set_figheight(figure.get_figheight() + _ROW * -(-len(named) // columns))
        figure.legend(named.values(), named, loc="outside lower center", ncols=columns, **_SPACING)  # type: ignore[call-overload]


def _columns(names: Sequence[str], inches: float) -> int:
    """As few rows as fit, evenly filled."""
    for rows in range(1, len(names)):
        columns = [names[start : start + rows] for start in range(0, len(names), rows)]
        if sum(_HANDLE + max(map(len, column)) for column in columns) <= _LETTERS_PER_INCH * inches:
            return len(columns)
    return 1
