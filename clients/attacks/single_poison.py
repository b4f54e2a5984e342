from torch import Tensor

from fedpoison.clients.attack import TargetedAttack
from fedpoison.clients.attacks.stationary import holding_still, require_equal_weights
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data
from fedpoison.models import Model
from fedpoison.strategies import Mean, Rule


class SinglePoison(TargetedAttack):
    """The one gradient that makes the target the minimum of the mean loss.

    Sends −H·∇L(target), whatever the rule is; several attackers share it. Hoang, 2024,
    Proposition 1, where the factor H is missing.
    """

    name = "single-poison"
    same_each_round = True
    knows = Knowledge.HONEST_DATA | Knowledge.DEFENCE

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        require_equal_weights(self, rule)

    def gradients(self, view: View) -> Tensor:
        return holding_still(view, Mean())
