from torch import Tensor

from fedpoison.clients.attack import TargetedAttack
from fedpoison.clients.view import View
from fedpoison.data import Data
from fedpoison.models import Model
from fedpoison.models.parameters import Parameters
from fedpoison.settings import Positive


class MPAF(TargetedAttack):
    """Fake sources, with no data, send `scale` times the update that leads to a poor model.

    That is `target`: by default the untrained model. Cao and Gong, 2022.
    """

    name = "mpaf"
    same_each_round = True
    scale: Positive = 1e6

    def aim(self, data: Data, model: Model) -> Parameters:
        return self.target or "untrained"

    def gradients(self, view: View) -> Tensor:
        assert view.target is not None
        return (view.parameters - view.target) * (self.scale / view.rate)
