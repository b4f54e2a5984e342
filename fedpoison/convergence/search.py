"""A search of the ball for the point where a function is steepest."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fedpoison.data import Samples
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.engines.memory import check_memory
from fedpoison.engines.preflight import resolve_device
from fedpoison.errors import ConfigError
from fedpoison.experiment import Experiment
from fedpoison.models.parameters import with_true_model
from fedpoison.rounds.federation import Federation
from fedpoison.support.streams import torch_stream
from fedpoison.training.constraints import L2Ball

Device = str | torch.device | None
Margin = Callable[[Tensor], Tensor]

_REFERENCE = 16  # times the training data: its own noise then adds about 3% to a gap


class Search:
    """Projected ascent on the norm of a function's gradient."""

    def __init__(
        self, e: Experiment, device: Device, starts: int, steps: int, margin: Margin | None = None
    ) -> None:
        check_count("starts", starts, 0)
        check_count("steps", steps, 0)
        if getattr(e.data, "heterogeneity", 0):
            raise ConfigError("the estimators assume one distribution: unset data.heterogeneity")
        check_memory(e.setup, place := resolve_device(device))
        e.data.prepare()
        self._federation = Federation(e.setup, place)
        self.learner, self._ball = self._federation.learner, e.constraint or L2Ball()
        if self.learner.pools_losses:
            raise ConfigError("the estimators need each datum's own loss, as with reduction='none'")
        self.train = self.learner.encode(
            self._federation.roster.dataset.train.part(0, e.population.honest_data)
        )
        self._experiment, self._starts, self._steps, self._margin = e, starts, steps, margin

    def losses(self, parameters: Tensor, samples: Samples) -> Tensor:
        return self.learner.losses(self.learner.scores(parameters, samples.inputs), samples.labels)

    def signed_sum(self, stream: torch.Generator) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """Random signs ε, and Σ ε·ℓ(w) over the training data."""
        signs = 2.0 * torch.randint(2, (len(self.train),), generator=stream) - 1
        return signs, lambda w: (self.losses(w, self.train) * signs.to(w)).sum()

    def mean_loss(self, samples: Samples) -> Callable[[Tensor], Tensor]:
        return lambda parameters: self.losses(parameters, samples).mean()

    def reference(self) -> Samples:
        e = self._experiment
        if isinstance(e.data, Synthetic):
            larger = e.replace(data=e.data.replace(size=_REFERENCE * e.data.size))
            check_memory(larger.setup, self.learner.device)
            return self.learner.encode(e.data.draw(larger.data.count, e.seed, "reference"))
        if (test := self._federation.roster.dataset.test) is None:
            raise ConfigError(f"data {e.data.title!r} have no test set to stand for the population")
        return self.learner.encode(test)

    def placed(self, parameters: Tensor | np.ndarray | Sequence[float]) -> Tensor:
        vector = torch.as_tensor(parameters, dtype=self.learner.dtype).detach().flatten()
        if len(vector) != self.learner.dim or not vector.isfinite().all():
            raise ConfigError(f"the model takes {self.learner.dim} finite parameters")
        return vector.to(self.learner.device)

    @torch.enable_grad()
    def margins(self, parameters: Tensor) -> Tensor:
        """Of the training data, in rising order."""
        inputs = self.train.inputs.detach().requires_grad_()
        scores = self.learner.scores(parameters.detach(), inputs)
        lead = scores[:, 0] if scores.shape[1] == 1 else scores.topk(2).values.diff()[:, 0]
        (normals,) = torch.autograd.grad(lead.sum(), inputs)
        lengths = normals.norm(dim=1) * self.train.features.norms
        return (lead.detach().abs() / lengths).nan_to_num(0).clamp(max=1).sort().values

    @torch.enable_grad()
    def largest(self, function: Callable[[Tensor], Tensor], more: Iterable[Tensor] = ()) -> float:
        best = 0.0
        for point in (*self._start_points(), *map(self.placed, more)):
            for step in range(self._steps + 1):
                point = self._ball.project(point.detach()).to(self.learner.dtype).requires_grad_()
                (gradient,) = torch.autograd.grad(function(point), point, create_graph=True)
                size = torch.linalg.vector_norm(gradient, self._ball.dual)
                if size > best and self._has_margin(point):
                    best = float(size.detach())
                if step == self._steps or not size.requires_grad:
                    break
                (slope,) = torch.autograd.grad(size, point, materialize_grads=True)
                if not slope.norm() > 0:
                    break
                stride = self._ball.radius * 0.02 ** (step / self._steps)
                point = point + stride * slope / torch.linalg.vector_norm(slope, self._ball.dual)
        return best

    def _start_points(self) -> Iterator[Tensor]:
        """The untrained model, the true one's opposite if there is one, and random ones."""
        e = self._experiment
        yield self.learner.initial_parameters()
        if with_true_model(e.data, e.model):
            yield self._federation.parameters_at("opposite")
        stream = torch_stream(e.seed, "search")
        for _ in range(self._starts):
            yield self.placed(self._ball.radius * torch.randn(self.learner.dim, generator=stream))

    def _has_margin(self, parameters: Tensor) -> bool:
        if self._margin is None:
            return True
        margins = self.margins(parameters)
        shares = torch.arange(1, len(margins) + 1).to(margins) / len(margins)
        return bool((shares <= self._margin(margins)).all())


def check_count(name: str, count: int, least: int) -> None:
    """Raise a ConfigError unless it is a whole number from `least`."""
    if not isinstance(count, int) or count < least:
        raise ConfigError(f"{name} must be a whole number from {least}, not {count!r}")
