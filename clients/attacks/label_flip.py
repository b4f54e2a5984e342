from fedpoison.clients.attack import Attack
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Samples
from fedpoison.data.base import IGNORED


class LabelFlip(Attack):
    """Train honestly on wrong labels.

    Of C classes, y becomes C − 1 − y. A real label changes sign.
    """

    name = "label-flip"
    same_each_round = True
    knows = Knowledge.OWN_DATA

    def data(self, view: View, samples: Samples) -> Samples:
        highest = view.classes - 1 if view.classes else 0
        flipped = highest - samples.labels
        if view.classes:
            for ignored in (IGNORED, *view.ignored_labels):
                flipped = flipped.where(samples.labels != ignored, ignored)
        return Samples(samples.inputs, flipped)
