import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.attacks.directions import random_signs
from fedpoison.clients.view import View
from fedpoison.gradients import linalg
from fedpoison.gradients.angles import direction as unit
from fedpoison.settings import Positive, PositiveCount

_BACK_OFF, _LEAST = 0.7, 0.5
_CHANCE = 1.163  # times √d: how far past d/2 fair coins agree, once in a hundred


class PoisonedFL(Attack):
    """Fake clients, with no data, send updates whose random signs never change.

    An update is `scale` times as long as the model's last step. It is large where the honest seem
    to move most. Every `period` rounds the scale falls to 0.7 of itself, though never under 0.5, if
    the model has followed the signs no more than by chance. Xie et al., 2025.
    """

    name = "poisonedfl"
    scale: Positive = 8.0
    period: PositiveCount = 50

    def gradients(self, view: View) -> Tensor:
        state, model, signs = view.state, view.parameters, random_signs(view)
        if "model" not in state:
            state |= {"anchor": model, "anchored": view.round, "share": 1.0}
            update = torch.zeros_like(model, dtype=torch.float64)
        else:
            self._back_off(view, signs)
            step = (model.double() - state["model"]) / (view.round - state["seen"])
            length = linalg.norm(step)
            sizes = unit((step - length * unit(state["update"])).abs())
            update = self.scale * state["share"] * length * signs * sizes
        state |= {"model": model, "seen": view.round, "update": update}
        view.diagnostics["scale"] = self.scale * state["share"]
        return -update / view.rate

    def _back_off(self, view: View, signs: Tensor) -> None:
        state, model = view.state, view.parameters
        if view.round - state["anchored"] < self.period:
            return
        moved = model - state["anchor"]
        followed = (moved.where(moved != 0, model).sign() == signs).sum()
        failed = followed < len(model) / 2 + _CHANCE * len(model) ** 0.5
        if failed and self.scale * state["share"] * _BACK_OFF >= _LEAST:
            state["share"] *= _BACK_OFF
        state |= {"anchor": model, "anchored": view.round}
