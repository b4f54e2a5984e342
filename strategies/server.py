"""The server's half of a round: aggregate, then step."""

from typing import Any

from torch import Tensor

from fedpoison.gradients import Gradients
from fedpoison.optimizer import Optimizer
from fedpoison.strategies.rule import Context, Rule


class Server:
    """Holds the model. `ridge` times the parameters is added after aggregation (Hoang, §5.3)."""

    def __init__(
        self, rule: Rule, optimizer: Optimizer, parameters: Tensor, *, ridge: float, seed: int
    ) -> None:
        self.parameters = parameters
        self.norms: list[float] = []
        self._rule, self._schedule, self._ridge, self._seed = rule, optimizer.schedule, ridge, seed
        self._optimizer = optimizer.build(parameters)
        self._state: Any = None

    def step(self, gradients: Gradients, round: int) -> dict[str, float]:
        """Returns the round's record. With too few usable rows, the model stays as it is."""
        aggregate = self._rule.apply(gradients, self._state, Context(seed=self._seed, round=round))
        if aggregate is None:
            return {"dropped": int((~gradients.finite()).sum())}
        self._state = aggregate.state
        direction = aggregate.vector.add(self.parameters, alpha=self._ridge)
        self.norms.append(float(direction.double().norm()))

        (group,) = self._optimizer.param_groups
        group["lr"] = self._schedule.next_rate(group["lr"], self.norms)
        self.parameters.grad = direction
        self._optimizer.step()
        self.parameters.grad = None
        return {"aggregate_norm": self.norms[-1], "lr": group["lr"], **aggregate.diagnostics}
