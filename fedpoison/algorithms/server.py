"""The server's half of a round: aggregate, then step."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fedpoison.gradients import Gradients, Stacked, linalg
from fedpoison.rounds.recorders.rejections import Rejections
from fedpoison.rounds.recorders.trace import Trace
from fedpoison.settings.plugins import blamed
from fedpoison.strategies.buffers import aggregated
from fedpoison.strategies.context import Context
from fedpoison.strategies.rule import Aggregate, Rule
from fedpoison.strategies.shuffling import apply_blindly
from fedpoison.support.records import ALL_DROPPED, STRATEGY, TOO_FEW, Record, numbers
from fedpoison.training.constraints import Constraint
from fedpoison.training.optimizer import Optimizer
from fedpoison.training.reply import Reply
from fedpoison.training.schedules import Progress


class Server:
    """Holds the model. `ridge` times the parameters is added after aggregation (Hoang, §5.3).

    With a `constraint`, each step is projected, and the aggregate's norm counts only the part of a
    plain step that the ball lets through. It is then zero at a stationary point on the boundary.
    """

    def __init__(
        self,
        rule: Rule,
        optimizer: Optimizer,
        parameters: Tensor,
        *,
        buffers: Tensor | None = None,
        rounds: int = 1,
        ridge: float,
        constraint: Constraint | None = None,
        context: Callable[[Tensor, int], Context],
        diagnose: bool,
        rejections: Rejections | None = None,
        trace: Trace | None = None,
        shares_every: int | None = None,
        seeded: Callable[[int], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.parameters, self._constraint = parameters, constraint
        self.buffers = buffers  # changed in place, since the model holds them too
        self._project()
        self.norms: list[float] = []  # of past aggregates, which the loop adds as it reads them
        self.overflowed = False  # whether the last round had honest rows, and no finite one
        self.faulty = 0  # rows of the coming round that were left out as malformed
        self.rule_state: Any = None
        self._rule, self._schedule, self._ridge = rule, optimizer.schedule, ridge
        self._context, self._diagnose = context, diagnose
        self.rejections, self.trace = rejections or Rejections(), trace
        self._shares_every = shares_every  # rounds, for a coordinate-wise rule's diagnostics
        self._seeded = seeded  # seeds the generators that a user's code may draw from in a round
        self._rate = self._first_rate = optimizer.lr
        self._rounds = rounds
        self._optimizer = None if optimizer.is_plain else optimizer.build([parameters])
        self._weights: Tensor | None = None
        self._rejected: Tensor | None = None

    def step(self, honest: Reply, poisons: Reply | None, round: int) -> Record:
        """Returns the round's record. With too few usable rows, the model stays as it is.

        The rule sees one matrix. Only the record tells the honest rows from the others.
        """
        with self._seeded(round):
            return self._step(honest, poisons, round)

    def _step(self, honest: Reply, poisons: Reply | None, round: int) -> Record:
        gradients = honest.rows if poisons is None else Stacked([honest.rows, poisons.rows])
        replies = [honest] if poisons is None else [honest, poisons]
        ids, sizes = (_joined([getattr(r, key) for r in replies]) for key in ("ids", "sizes"))
        context = self._context(self.parameters, round).with_senders(ids, sizes)
        if self.faulty:
            context = replace(context, faulty=self.faulty)
        with blamed(self._rule, f"in round {round}"):
            aggregate = apply_blindly(self._rule, gradients, self.rule_state, context)
            notes = dict(aggregate.diagnostics) if aggregate else {}
            dropped = notes.pop("dropped") if aggregate else (~gradients.finite()).sum()
            record = {"dropped": dropped, **numbers(notes, STRATEGY)}
            if aggregate is None and not self._rule.accepts(len(gradients)):
                record[TOO_FEW] = 1.0
        self.overflowed = bool(dropped and _none_finite(honest))
        if dropped and poisons and _none_finite(poisons):
            record[ALL_DROPPED] = 1.0
        rejected = aggregate.rejected if aggregate else None
        if aggregate is None and self.rejections.begun:  # it would have said so, had it been asked
            rejected = ~gradients.finite()
        if rejected is not None and ids is not None:
            record |= self.rejections.note(round, ids, len(honest.rows), rejected)
        weights = aggregate.weights if aggregate else None
        due = bool(self._shares_every and round % self._shares_every == 0)
        if self.trace or due:
            found = aggregate._weights_or_shares(len(gradients)) if aggregate else None
            weights = found if due else weights
            if self.trace and ids is not None:
                self.trace.note(round, ids, gradients, len(honest.rows), found)
        if aggregate is None:
            return record
        self._weights, self._rejected = aggregate.weights, aggregate.rejected
        self.rule_state, direction = aggregate.state, aggregate.vector
        if self._ridge:
            direction = direction.add(self.parameters, alpha=self._ridge)
        norm = linalg.norm(self._allowed(direction))
        progress = Progress(
            first_rate=self._first_rate,
            round=round,
            rounds=self._rounds,
            last_rate=self._rate,
            earlier_norms=self.norms,
            norm=norm,
        )
        self._rate = self._schedule.rate(progress)
        self._descend(direction)
        if self.buffers is not None and (merged := aggregated(self._rule, replies)) is not None:
            self.buffers.copy_(merged)
        self._project()
        record = {"aggregate_norm": norm, "lr": self._rate, **record}
        return (
            {**record, **_diagnostics(aggregate, weights, honest.rows)}
            if self._diagnose
            else record
        )

    @property
    def abstained(self) -> bool:
        """Whether the last step gave no row any weight, as FLTrust's does when it trusts none."""
        if self._rejected is not None and self._rejected.all():
            return True
        return self._weights is not None and not self._weights.any()

    def _allowed(self, direction: Tensor) -> Tensor:
        if self._constraint is None or not self._rate:
            return direction
        here = self.parameters.double()
        return (here - self._constraint.project(here - self._rate * direction)) / self._rate

    def _project(self) -> None:
        if self._constraint is not None:
            self.parameters.copy_(self._constraint.project(self.parameters))

    def _descend(self, direction: Tensor) -> None:
        if self._optimizer is None:  # what torch.optim.SGD does, without its overhead
            self.parameters.add_(direction, alpha=-self._rate)
            return
        self._optimizer.param_groups[0]["lr"] = self._rate
        self.parameters.grad = direction.clone()
        self._optimizer.step()
        self.parameters.grad = None

    def state(self) -> dict[str, Any]:
        return {
            "parameters": self.parameters,
            "buffers": self.buffers,
            "norms": self.norms,
            "rule": self.rule_state,
            "rate": self._rate,
            "optimizer": self._optimizer and self._optimizer.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.parameters.copy_(state["parameters"])
        if self.buffers is not None:
            self.buffers.copy_(state["buffers"])
        self.norms, self.rule_state, self._rate = state["norms"], state["rule"], state["rate"]
        if self._optimizer:
            self._optimizer.load_state_dict(state["optimizer"])
            for own in state["optimizer"]["state"].values():  # as it was: loading changes dtypes
                self._optimizer.state[self.parameters] = dict(own)


def _joined(parts: list[Any]) -> Tensor | None:
    if any(part is None for part in parts):
        return None
    return torch.cat(parts) if parts[1:] else parts[0]


def _none_finite(reply: Reply) -> bool:
    return len(reply.rows) > 0 and not reply.rows.finite().any()


def _diagnostics(aggregate: Aggregate, weights: Tensor | None, honest: Gradients) -> Record:
    record = {}
    if len(honest):
        record["honest_distance"] = linalg.distance(aggregate.vector, honest._mean)
    if weights is not None:
        record["attacker_weight"] = weights[len(honest) :].sum() / weights.sum()
    return record
