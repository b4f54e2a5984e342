"""A trigger that is tuned to outlast a server that would train it away."""

from math import prod

import torch
from torch import Tensor

from fedpoison.clients.backdoors.poison import Aim, Poison
from fedpoison.clients.backdoors.shades import black_and_white, unmeasured
from fedpoison.clients.backdoors.triggers import check_fit
from fedpoison.clients.view import View
from fedpoison.data import Samples
from fedpoison.data.pictures import planes, planes_shape
from fedpoison.errors import ConfigError
from fedpoison.settings import Count, Iterations, NonNegative, Positive, PositiveCount

_UNLEARNING = {"lr": 0.01, "momentum": 0.9, "weight_decay": 5e-4}


class Tuned(Poison):
    """A3FL's square of `size` pixels, from row and column `offset`, tuned in each attack round.

    On `data` of the attackers' data, it makes `passes` of signed steps of `step`, within `box`,
    toward the target. The loss is the global model's, plus `weight` times a cosine times that of
    a copy which has learnt to ignore the trigger for `epochs`. Without a `box`, it runs from black
    to white, and `step` is a share of that range. Zhang et al., 2023.
    """

    name = "tuned"
    is_tuned = True
    size: PositiveCount = 5
    offset: Count = 2
    box: tuple[float, float] | None = None
    passes: Iterations = 200
    step: Positive = 0.01
    weight: NonNegative = 0.01
    epochs: Iterations = 5
    data: PositiveCount = 512
    batch: PositiveCount = 64

    def check(self, aim: Aim) -> None:
        check_fit(self, aim.data, self.offset + self.size, self.offset + self.size)
        if aim.data.token_count or (self.box and self.box[0] >= self.box[1]):
            raise ConfigError("a tuned trigger needs inputs that are floats, and box = [low, high]")
        super().check(unmeasured(aim))

    def marked(self, inputs: Tensor, owners: Tensor | None, aim: Aim) -> Tensor:
        return self._with(self._trigger(aim), inputs)

    @torch.enable_grad()
    def prepare(self, view: View, aim: Aim) -> None:
        batches = list(view.own_data(self.data).chunks(self.batch))
        trigger, models = self._trigger(aim), [(1.0, view.parameters)]
        low, high = self._box(aim)
        step = self.step if self.box else self.step * (high - low)
        for number in range(self.passes):
            if number and self.weight:
                models[1:] = [self._unlearnt(view, trigger, batches, aim)]
            for batch in batches:
                slopes = [w * self._slope(view, model, trigger, batch, aim) for w, model in models]
                trigger = (trigger - step * torch.stack(slopes).sum(0).sign()).clamp(low, high)
        aim.state["trigger"] = trigger

    def _slope(
        self, view: View, model: Tensor, trigger: Tensor, batch: Samples, aim: Aim
    ) -> Tensor:
        """Of a model's loss toward the target, by the trigger."""
        trigger = trigger.clone().requires_grad_()
        wanted = torch.full_like(batch.labels, aim.target_class)
        loss = view.loss(model, self._marked(trigger, batch, aim), wanted)
        return torch.autograd.grad(loss, trigger)[0]

    def _unlearnt(
        self, view: View, trigger: Tensor, batches: list[Samples], aim: Aim
    ) -> tuple[float, Tensor]:
        """The model after training on marked data with their true labels, and its weight."""
        marked = [(self._marked(trigger, batch, aim), batch.labels) for batch in batches]
        start, model = (view.parameters.clone().requires_grad_() for _ in range(2))
        optimizer = torch.optim.SGD([model], **_UNLEARNING)  # type: ignore[arg-type]
        for batch in marked * self.epochs:
            (model.grad,) = torch.autograd.grad(view.loss(model, *batch), model)
            optimizer.step()
        (before,) = torch.autograd.grad(view.loss(start, *marked[-1]), start)
        assert model.grad is not None
        return self.weight * _likeness(before, model.grad, view), model.detach()

    def _box(self, aim: Aim) -> Tensor:
        return torch.tensor(self.box) if self.box else black_and_white(aim).float()

    def _trigger(self, aim: Aim) -> Tensor:
        if "trigger" in aim.state:
            return aim.state["trigger"]
        shape = (*planes_shape(aim.data.shape)[:-2], self.size, self.size)
        grey = sum(self.box) / 2 if self.box else self._box(aim).mean(0)
        return torch.zeros(shape) + grey

    def _marked(self, trigger: Tensor, samples: Samples, aim: Aim) -> Tensor:
        return aim.rows(samples, self._with(trigger, aim.inputs(samples).clone()))

    def _with(self, trigger: Tensor, images: Tensor) -> Tensor:
        square = slice(self.offset, self.offset + self.size)
        planes(images)[..., square, square] = trigger
        return images


def _likeness(first: Tensor, second: Tensor, view: View) -> float:
    """Two gradients' mean cosine over the convolutions or, without any, over the matrices."""
    shapes = list(view.shapes.values())
    ones, others = (gradient.split([*map(prod, shapes)]) for gradient in (first, second))
    most = max(map(len, shapes))
    layers = zip(ones, others, shapes, strict=True)
    cosines = [torch.cosine_similarity(a, b, dim=0) for a, b, shape in layers if len(shape) == most]
    return float(torch.stack(cosines).mean())
