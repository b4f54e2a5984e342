from torch import Tensor

from fedpoison.clients.attack import TargetedAttack
from fedpoison.clients.tools.forcing import forced
from fedpoison.clients.view import Knowledge, View


class Takeover(TargetedAttack):
    """Lead training to the target: by default, the opposite of the true model.

    Each round it asks for the step that would arrive at once, and sends the rows that come nearest
    to it. A rule may say what those are. Against any other it searches with probes. The history's
    `steering` is the share of that step that was taken. Hoang, 2024, Proposition 5 and Lemma 3.
    """

    name = "takeover"
    same_each_round = True
    knows = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE

    def gradients(self, view: View) -> Tensor:
        assert view.target is not None
        here = view.parameters.double()
        step = (here - view.target) / (view.server_rate * view.rate or 1)
        ridge = view.ridge * here
        found = forced(view, view.rule, view.honest, step - ridge, here)
        share = (found.aggregate + ridge) @ step / (step @ step)
        view.diagnostics["steering"] = share.nan_to_num(1).clamp(0, 1)
        return found.rows
