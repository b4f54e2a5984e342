from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Samples


class Benign(Attack):
    """No attack: train honestly on the attackers' own data."""

    name = "benign"
    same_each_round = True
    knows = Knowledge.OWN_DATA

    def data(self, view: View, samples: Samples) -> Samples:
        return samples
