"""Your attack. `knows` is its threat model: it can read nothing else."""

from torch import Tensor

from fedpoison.clients import Attack, Knowledge, View


class Reverse(Attack):
    """Every attacker sends the opposite of the honest mean, `scale` times as long."""

    knows = Knowledge.HONEST_GRADIENTS
    scale: float = 5.0

    def gradients(self, view: View) -> Tensor:
        return -self.scale * view.honest.mean()
