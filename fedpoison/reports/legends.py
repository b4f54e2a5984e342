"""Legends, which lie outside the panels and so cover no data."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_SPACING = {"columnspacing": 1.2, "handlelength": 1.8, "handletextpad": 0.5}
_LETTERS_PER_INCH, _HANDLE = 14, 7  # in letters


def add(figure: Figure, all_axes: Sequence[Axes], marks: Sequence[Line2D], *, shared: bool) -> None:
    """One under the figure. Unless they are `shared`, a panel's lines are named under it."""
    width = figure.get_figwidth()
    named: dict[str, Line2D] = {}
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
            place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.2)}
            axes.legend(
                entries.values(), entries, ncols=_columns([*entries], room), **place, **_SPACING
            )  # type: ignore[call-overload]
    named |= {str(mark.get_label()): mark for mark in marks}
    if named:
        columns = _columns([*named], width)
        figure.legend(named.values(), named, loc="outside lower center", ncols=columns, **_SPACING)  # type: ignore[call-overload]


def _columns(names: Sequence[str], inches: float) -> int:
    """As few rows as fit, evenly filled."""
    for rows in range(1, len(names)):
        columns = [names[start : start + rows] for start in range(0, len(names), rows)]
        if sum(_HANDLE + max(map(len, column)) for column in columns) <= _LETTERS_PER_INCH * inches:
            return len(columns)
    return 1
