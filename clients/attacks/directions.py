"""Where a persistent attack wants the model to go. Each gives a (d,) vector of any length."""

from collections.abc import Callable
from math import prod
from typing import Literal

import torch
from torch import Tensor

from fedpoison.clients.view import View
from fedpoison.gradients import Gradients
from fedpoison.gradients.angles import direction as unit

Direction = Literal[
    "signs", "start", "shrink", "grow", "unbalance", "mean", "loss", "deviation", "variance"
]
_HEAD_SHARE = 2.0
_MEMORY = 0.9


def random_signs(view: View) -> Tensor:
    """Drawn in the first round that asks for them, and kept."""
    if "signs" not in view.state:
        bits = torch.randint(2, view.parameters.shape, generator=view.generator)
        view.state["signs"] = (2 * bits - 1).to(view.parameters)
    return view.state["signs"]


def _start(view: View, rows: Gradients) -> Tensor:
    return view.state.setdefault("start", view.parameters.clone()) - view.parameters


def _unbalance(view: View, rows: Gradients) -> Tensor:
    """Shrink the last layer, and raise every parameter before it.

    With ReLUs the one makes up for the other, so honest gradients hardly resist. But they then
    fade in the early layers and swell in the last, until no rate suits both. A model of one
    layer is sent back to its start.
    """
    shapes = list(view.shapes.values())
    last = max((place for place, shape in enumerate(shapes) if len(shape) > 1), default=0)
    if not (body := sum(map(prod, shapes[:last]))):
        return _start(view, rows)
    head = -_HEAD_SHARE * unit(view.parameters[body:])
    return torch.cat([head.new_full((body,), body**-0.5), head])


def _variance(view: View, rows: Gradients) -> Tensor:
    """One damped power iteration a round, so that the direction keeps its side."""
    earlier = view.state["axis"] if "axis" in view.state else unit(random_signs(view))
    along = rows.dots(earlier)
    view.state["axis"] = unit(unit(rows.weighted_sum(along - along.mean())).lerp(earlier, _MEMORY))
    return view.state["axis"]


DIRECTIONS: dict[Direction, Callable[[View, Gradients], Tensor]] = {
    "signs": lambda view, rows: random_signs(view) * rows.deviation(),
    "start": _start,
    "shrink": lambda view, rows: -view.parameters,
    "grow": lambda view, rows: view.parameters,
    "unbalance": _unbalance,
    "mean": lambda view, rows: rows.mean(),
    "loss": lambda view, rows: view.own.mean(),
    "deviation": lambda view, rows: rows.deviation(),
    "variance": _variance,
}
