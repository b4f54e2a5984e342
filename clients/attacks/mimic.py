import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.gradients.spectrum import top_projections
from fedpoison.settings import PositiveCount
from fedpoison.strategies.tools.selection import lowest


class Mimic(Attack):
    """Copy one honest participant, the same one in every round.

    The victim is the one that lies farthest along the direction of most variance in the first
    `warmup` rounds. That direction is exact. In a round without the victim, the row that leans
    farthest the victim's way stands in. Karimireddy et al., 2022.
    """

    name = "mimic"
    knows = Knowledge.HONEST_GRADIENTS
    warmup: PositiveCount = 1

    @property
    def same_each_round(self) -> bool:  # type: ignore[override]
        return self.warmup == 1

    def gradients(self, view: View) -> Tensor:
        honest, ids, state = view.honest, view.honest_ids.tolist(), view.state
        if state.get("watched", 0) < self.warmup:
            _watch(view)
        view.diagnostics["victim"] = state["victim"]
        if state["victim"] in ids:
            return honest.row(ids.index(state["victim"]))
        return honest.row(int(honest.dots(state["lean"]).argmax()))


def _watch(view: View) -> None:
    """Add to each participant's squared projections, and take the leader among those present."""
    honest, ids, state = view.honest, view.honest_ids.tolist(), view.state
    projections = top_projections(honest)
    totals = state.setdefault("totals", {})
    for participant, projection in zip(ids, projections.tolist(), strict=True):
        totals[participant] = totals.get(participant, 0.0) + projection
    scores = torch.tensor([totals[i] for i in ids], dtype=torch.float64, device=honest.device)
    place = int(lowest(-scores, 1, honest).argmax())
    state["victim"], state["lean"] = ids[place], honest.row(place) - honest.mean()
    state["watched"] = state.get("watched", 0) + 1
