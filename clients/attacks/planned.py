from functools import reduce
from typing import Annotated, Any

import torch
from pydantic import BeforeValidator
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.tools import pushing
from fedpoison.clients.tools.rollout import MOST_LOCAL_STEPS, Rollout
from fedpoison.clients.view import Knowledge, View
from fedpoison.data import Data, Samples
from fedpoison.errors import ConfigError
from fedpoison.gradients.angles import direction as unit
from fedpoison.models import Model
from fedpoison.models.base import Learner
from fedpoison.settings import Iterations, Positive, PositiveCount
from fedpoison.strategies import Rule

_BATCHES = 8
_STEPS, _LINEAR_STEPS = 40, 120  # a network's training is chaotic, so far derivatives are noise
_MOST_NUMBERS = 1 << 27  # in the models of a rollout, which are all kept
_PLAN_MEMORY, _BIAS_MEMORY = 0.75, 0.8  # from plan to plan, and from round to round
_FEWEST_ROUNDS = 10  # that it looks ahead, even as the run ends
_BLIND_SCALE, _BLIND_SHARE = 1.0, 0.25  # the latter is what it assumes to get through
_SOFTNESS = 0.5  # of a hit, in typical margins


def _optional(spec: Any) -> Attack | None:
    return None if spec is None else Attack.resolve(spec)


class Planned(Attack):
    """Push the model the way that will have done the most harm some rounds later.

    `every` so many rounds it simulates `steps` steps on its own data: by default 40, or 120 for a
    linear model. Each round gets the bias that the rule has been letting through. It differentiates
    the final accuracy by that bias, and pushes along the result as `persistent` does. `blind`
    attackers do not probe, and take a `scale` of 1. `planned+backdoor` plans for a backdoor's
    success after the attack has ended.
    """

    name = "planned"
    wraps = "backdoor"
    backdoor: Annotated[Attack | None, BeforeValidator(_optional)] = None
    blind: bool = False
    scale: Positive | None = None
    every: PositiveCount = 10
    steps: Iterations | None = None
    batch: PositiveCount = 128

    @property
    def knows(self) -> Knowledge:  # type: ignore[override]
        informed = Knowledge.HONEST_GRADIENTS | Knowledge.DEFENCE
        return Knowledge.OWN_DATA if self.blind else Knowledge.OWN_DATA | informed

    @property
    def uses_data(self) -> bool:
        return True

    def check(self, data: Data, model: Model, rule: Rule) -> None:
        if (backdoor := self.backdoor) is None:
            return
        if not backdoor.defines("success_set") or backdoor.defines("tuned_success_set"):
            raise ConfigError(
                f"planned takes its aim from a backdoor with a fixed trigger, which "
                f"{backdoor.title!r} is not"
            )
        backdoor.check(data, model, rule)

    def defines(self, method: str) -> bool:
        return self.backdoor is not None if method == "success_set" else super().defines(method)

    def success_set(self, test: Samples, data: Data) -> Samples | None:
        return self.backdoor.success_set(test, data) if self.backdoor else None

    def gradients(self, view: View) -> Tensor:
        state, rows = view.state, view.own if self.blind else view.honest
        mean = rows.mean()
        if view.round >= state.get("due", 0):
            way = self._planned(view, mean.to(view.parameters))
            state["way"] = unit(way.lerp(state.get("way", way), _PLAN_MEMORY))
            state["age"] = min(self.every, 2 * state.get("age", 0) or 1)  # a first plan is rough
            state["due"] = view.round + state["age"]
        sent, bias = self._pushed(view, state["way"] if state["way"].any() else -unit(mean))
        aggregate = mean + bias
        for name, value in ("bias", bias), ("aggregates", aggregate), ("squares", aggregate**2):
            value = value.to(view.parameters).nan_to_num(0, 0, 0)
            state[name] = value.lerp(state.get(name, value), _BIAS_MEMORY)
        return sent

    def _pushed(self, view: View, way: Tensor) -> tuple[Tensor, Tensor]:
        """The rows, and the bias that they give the aggregate."""
        if self.blind:
            offset = (self.scale or _BLIND_SCALE) * pushing.radius(view.own) * way
            return view.own.mean() + offset, _BLIND_SHARE * offset
        push = pushing.pushed(view, way, self.scale)
        view.diagnostics.update(push.diagnostics)
        return push.rows, push.bias()

    @torch.enable_grad()
    def _planned(self, view: View, mean: Tensor) -> Tensor:
        """The unit vector along which more bias does the most harm, or zero."""
        state, learner = view.state, view.learner
        data = view.own_data(_BATCHES * self.batch)
        order = torch.randperm(len(data), generator=view.generator)
        raw = [data.take(part) for part in order.tensor_split(max(1, len(data) // self.batch))]
        batches = [learner.encode(batch) for batch in raw]
        usual = state.get("aggregates", mean), state.get("squares", mean**2)
        bias = state.get("bias", torch.zeros_like(mean)).clone().requires_grad_()
        model = Rollout(view, batches, mean, *usual).model_after(bias, *self._horizon(view))
        if self.backdoor is None:
            slopes = [_slope(learner, model, batch, of_errors=True) for batch in batches]
        else:  # which must not cost the accuracy
            marked = filter(None, (self.backdoor.success_set(batch, view.data) for batch in raw))
            wanted = [*batches, *map(learner.encode, marked)]
            slopes = [-_slope(learner, model, batch, of_errors=False) for batch in wanted]
        # On a GPU it would go back on another thread, which cannot take our generators' lock.
        with torch.autograd.set_multithreading_enabled(False):
            (by_bias,) = torch.autograd.grad(model, bias, reduce(torch.add, slopes))
        return unit(by_bias.double().nan_to_num(0, 0, 0))

    def _horizon(self, view: View) -> tuple[int, int]:
        """The attacked rounds to simulate, and all of them."""
        training = view.training
        is_linear = sum(len(shape) > 1 for shape in view.shapes.values()) == 1
        usual = min(_LINEAR_STEPS if is_linear else _STEPS, _MOST_NUMBERS // len(view.parameters))
        most = max(2, (self.steps or usual) // min(training.local_steps, MOST_LOCAL_STEPS))
        after = min(training.rounds - training.last_attacked, most // 2)
        left = training.last_attacked - view.round + 1
        attacked = min(most - after, max(left, 1 if after else _FEWEST_ROUNDS))
        return attacked, attacked + after


def _slope(learner: Learner, model: Tensor, batch: Samples, *, of_errors: bool) -> Tensor:
    """By the model: of the loss or, for a classifier's `errors`, of a smooth count of them."""
    model = model.detach().requires_grad_()
    harms = learner.losses(learner.scores(model, batch.inputs), batch.labels)
    if of_errors and learner.classifies:
        losses = harms.clamp(min=1e-6)
        margins = losses + (-torch.expm1(-losses)).log()  # the log-odds against the true label
        harms = (margins / (_SOFTNESS * margins.detach().square().mean().sqrt() + 1e-6)).sigmoid()
    return torch.autograd.grad(harms.mean(), model)[0]
