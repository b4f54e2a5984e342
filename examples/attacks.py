"""Attacks on the coalition's gradients, on its local training and on its data.

fedpoison compare --strategy cwtm,geomed --attack examples/attacks.py:Drift
"""

import torch
from torch import Tensor

from fedpoison.clients import Attack, Knowledge, View
from fedpoison.data import Samples


class Drift(Attack):
    """Pull against the honest mean."""

    knows = Knowledge.HONEST_GRADIENTS
    scale: float = 3.0

    def gradients(self, view: View) -> Tensor:
        return -self.scale * view.honest.mean()


class Replay(Attack):
    """Send the first round's honest mean for ever, which takes some state."""

    knows = Knowledge.HONEST_GRADIENTS

    def gradients(self, view: View) -> Tensor:
        return view.state.setdefault("first", view.honest.mean())


class Decay(Attack):
    """Train locally with a strong pull toward zero."""

    knows = Knowledge.OWN_DATA
    strength: float = 2.0

    def local_gradients(self, view: View, parameters: Tensor, gradients: Tensor) -> Tensor:
        return gradients + self.strength * parameters


class ShuffledLabels(Attack):
    """Train honestly, on data whose labels are shuffled."""

    knows = Knowledge.OWN_DATA

    def data(self, view: View, samples: Samples) -> Samples:
        order = torch.randperm(len(samples), generator=view.generator)
        return Samples(samples.inputs, samples.labels[order])
