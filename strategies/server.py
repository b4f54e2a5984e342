"""The server's half of a round: aggregate, then step."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from fedpoison.gradients import Gradients, Stacked
from fedpoison.optimizer import Optimizer
from fedpoison.plugins import blamed
from fedpoison.strategies.rule import Aggregate, Context, Rule

Record = Mapping[str, float | Tensor]
"""A round's numbers. They stay on their device until all are read together."""


class Server:
    """Holds the model. `ridge` times the parameters is added after aggregation (Hoang, §5.3)."""

    def __init__(
        self,
        rule: Rule,
        optimizer: Optimizer,
        parameters: Tensor,
        *,
        ridge: float,
        context: Callable[[Tensor, int], Context],
        diagnose: bool,
    ) -> None:
        self.parameters = parameters
        self.norms: list[float] = []  # of past aggregates, which the loop adds as it reads them
        self.rule_state: Any = None
        self._rule, self._schedule, self._ridge = rule, optimizer.schedule, ridge
        self._context, self._diagnose = context, diagnose
        self._optimizer = optimizer.build(parameters)

    def step(self, honest: Gradients, poisons: Gradients | None, round: int) -> Record:
        """Returns the round's record. With too few usable rows, the model stays as it is.

        The rule sees one matrix. Only the record tells the honest rows from the others.
        """
        gradients = honest if poisons is None else Stacked([honest, poisons])
        context = self._context(self.parameters, round)
        with blamed(self._rule, f"in round {round}"):
            aggregate = self._rule.apply(gradients, self.rule_state, context)
        if aggregate is None:
            return {"dropped": int((~gradients.finite()).sum())}
        self.rule_state = aggregate.state
        direction = aggregate.vector.add(self.parameters, alpha=self._ridge)
        norm = torch.linalg.vector_norm(direction, dtype=torch.float64)

        (group,) = self._optimizer.param_groups
        group["lr"] = self._schedule.next_rate(group["lr"], self.norms, norm)
        self.parameters.grad = direction
        self._optimizer.step()
        self.parameters.grad = None
        record = {"aggregate_norm": norm, "lr": group["lr"], **aggregate.diagnostics}
        return {**record, **_diagnostics(aggregate, honest)} if self._diagnose else record

    def state(self) -> dict[str, Any]:
        return {
            "parameters": self.parameters,
            "norms": self.norms,
            "rule": self.rule_state,
            "optimizer": self._optimizer.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.parameters.copy_(state["parameters"])
        self.norms, self.rule_state = state["norms"], state["rule"]
        self._optimizer.load_state_dict(state["optimizer"])


def _diagnostics(aggregate: Aggregate, honest: Gradients) -> Record:
    record = {}
    if len(honest):
        record["honest_distance"] = (aggregate.vector - honest.mean()).norm()
    if (weights := aggregate.weights) is not None:
        record["attacker_weight"] = weights[len(honest) :].sum() / weights.sum()
    return record
