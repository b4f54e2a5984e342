import math

import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.attacks.stationary import require_equal_weights
from fedpoison.clients.tools.crafting import Crafting, check_craftable
from fedpoison.clients.tools.pulls import balance_in
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data, Samples
from fedpoison.errors import ClientError
from fedpoison.models import Model
from fedpoison.models.parameters import Parameters, check_parameters, parameters_at
from fedpoison.settings import NonNegative, Positive, Steps
from fedpoison.strategies import Rule


class GradientCancelling(Attack):
    """One fixed set of poisoned data, optimised until it cancels the honest pull at a bad model.

    That model lies `distance` up the loss's gradient from the one given as `near`. By default the
    attackers train that one themselves, from a start of their own unless they `know_start`. The
    pull is the rule's under GeoMed, ClipMean, CwMed and CwTM, and else the mean's.
    Lu, Kamath and Yu, 2023.
    """

    name = "gradient-cancelling"
    same_each_round = fixes_data = True
    knows = Knowledge.OWN_DATA | Knowledge.HONEST_DATA | Knowledge.DEFENCE
    near: Parameters | None = None
    distance: NonNegative = 0.5
    know_start: bool = False
    steps: Steps = 600
    lr: Positive = 1.0

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        check_craftable(data, model, f"attack {self.title!r}")
        require_equal_weights(self, rule)
        if self.near is not None:
            check_parameters(self.near, "near", data, model)

    def data(self, view: View, samples: Samples) -> Samples:
        learner = view.learner
        if self.near is None:
            trained = view.clean_run(same_start=self.know_start)
        else:
            trained = parameters_at(self.near, view.data, learner)
        target = self._uphill(trained, view)

        ratio = view.honest_per_attacker
        wanted = balance_in(view, view.honest_at(target), ratio, -view.ridge * target)
        if not (needed := float(wanted.left_by_zeros(target).norm())) < math.inf:
            origin = "the attackers' clean run" if self.near is None else "`near`"
            raise ClientError(f"{origin} has diverged, so there is no pull to cancel")
        crafting = Crafting(
            learner=learner,
            data=view.data,
            honest=samples,
            parameters=target,
            bounds=view.bounds,
            sizes=view.held,
            steps=self.steps,
            lr=self.lr,
        )
        found, left = crafting.balancing(samples, wanted)
        view.diagnostics["uncancelled"] = left / (needed or 1)
        return Samples(found.inputs.cpu(), found.labels.cpu())

    def _uphill(self, trained: Tensor, view: View) -> Tensor:
        if not self.distance:
            return trained
        slope = torch.nn.functional.normalize(view.honest_at(trained).mean(), dim=0)
        return trained + self.distance * slope.to(trained)
