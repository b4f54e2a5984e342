"""The server's half of a round: aggregate, then step."""

import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedpoison.algorithms.method import Method
from fedpoison.algorithms.parts import Part
from fedpoison.algorithms.replies import Inbox, Replies
from fedpoison.algorithms.sources import described
from fedpoison.errors import ClientError
from fedpoison.gradients import linalg
from fedpoison.population.plan import Plan, Population
from fedpoison.settings.plugins import blamed
from fedpoison.settings.plugins.holdings import seeded_for
from fedpoison.strategies import Aggregate, Context
from fedpoison.support.backends import backend
from fedpoison.support.records import Record
from fedpoison.training.reply import UPDATE, Broadcast, Reply
from fedpoison.training.schedules import Progress

_TIMED_ON_A_GPU = (2, 3)  # rounds, since timing one waits for the device


@dataclass
class Outcome:
    """What the server makes of a round's replies. With no `answer`, the model stays."""

    replies: Inbox
    answer: Aggregate | None
    combined: Mapping[str, Tensor]  # as the algorithm's `aggregate` gave it
    seconds: float | None

    @cached_property
    def shares(self) -> Tensor | None:
        """Each row's weight, or its share of what a coordinate-wise rule kept. That is slow."""
        return self.answer._weights_or_shares(len(self.replies.rows)) if self.answer else None


class Server:
    """Holds the model. `ridge` times the parameters is added after aggregation (Hoang, §5.3).

    With a `constraint`, each step is projected, and the aggregate's norm counts only the part of a
    plain step that the ball lets through. It is then zero at a stationary point on the boundary.
    """

    def __init__(
        self,
        method: Method,
        parameters: Tensor,
        parts: Mapping[str, Part],
        context: Callable[[Tensor, int], Context],
        population: Population,
    ) -> None:
        self.parameters, self._method, self._algorithm = parameters, method, method.algorithm
        self._parts, self._context, self._population = parts, context, population
        self._held = {name: part.held for name, part in parts.items() if part.held is not None}
        self._backend, optimizer = backend(parameters), method.optimizer
        self._optimizer = None if optimizer.is_plain else optimizer.build([parameters])
        self._rate = optimizer.lr
        users = [method.rule, optimizer, method.constraint, method.algorithm]
        self.seeded = seeded_for(users, population.seed, "server", parameters.device)
        self._project()
        with self.seeded(0), blamed(self._algorithm, "to start"):
            self._state = _as_state(self._algorithm.start(parameters.clone()), "start")
        self.rule_states: dict[str, Any] = {}  # for each part that goes through the rule
        self.norms: list[float] = []  # of past aggregates, which the loop adds as it reads them
        self._last: Aggregate | None = None

    def broadcast(self, plan: Plan) -> Broadcast:
        round, population = plan.round, self._population
        is_void = population.availability < 1 and not self._method.rule.accepts(
            population.count(plan)
        )
        with blamed(self._algorithm, f"in round {round}"):
            told = self._algorithm.broadcast(self._state)
            if not isinstance(told, dict) or not all(map(torch.is_tensor, told.values())):
                raise ClientError(f"`broadcast` must return tensors by name, not {described(told)}")
        return Broadcast(round, self.parameters, {**told, **self._held}, is_void)

    def aggregate(self, round: int, honest: Reply, poisons: Reply | None, faulty: int) -> Outcome:
        """It changes nothing. So many rows were `faulty`, and have been left out."""
        rule, context = self._method.rule, self._context(self.parameters, round)
        context = replace(context, faulty=faulty) if faulty else context
        replies = Inbox(honest, poisons, rule, self._parts, context, self.rule_states)
        began, combined = self._clock(round), {}
        with blamed(rule, f"in round {round}"):
            answer = replies.answer()
        if answer is not None:
            with blamed(self._algorithm, f"in round {round}"):
                given = self._algorithm.aggregate(
                    self._state, Replies(replies, self._population.total)
                )
                combined = self._checked(given)
        ended = self._clock(round)
        return Outcome(replies, answer, combined, ended and began and ended - began)

    def apply(self, round: int, outcome: Outcome) -> Record:
        """Steps, and gives the aggregate's norm and the rate."""
        if outcome.answer is None:
            return {}
        method, direction, replies = self._method, outcome.combined[UPDATE], outcome.replies
        if method.ridge:
            direction = direction.add(self.parameters, alpha=method.ridge)
        norm = linalg.norm(self._allowed(direction))
        progress = Progress(
            first_rate=method.optimizer.lr,
            round=round,
            rounds=method.rounds,
            last_rate=self._rate,
            earlier_norms=self.norms,
            norm=norm,
        )
        self._rate, self._last = method.optimizer.schedule.rate(progress), outcome.answer
        self._descend(direction)
        self._project()
        for name, held in self._held.items():
            held.copy_(self._parts[name].combine(replies, name))
        answered = {name: answer.state for name, answer in replies.answers.items() if answer}
        self.rule_states = self.rule_states | answered
        with blamed(self._algorithm, f"in round {round}"):
            self._state = _as_state(self._algorithm.apply(self._state, outcome.combined), "apply")
        return {"aggregate_norm": norm, "lr": self._rate}

    @property
    def abstained(self) -> bool:
        """Whether the last step gave no row any weight, as FLTrust's does when it trusts none."""
        if (last := self._last) is None:
            return False
        if last.rejected is not None and last.rejected.all():
            return True
        return last.weights is not None and not last.weights.any()

    def state(self) -> dict[str, Any]:
        return {
            "parameters": self.parameters,
            **self._held,
            "optimizer": self._optimizer and self._optimizer.state_dict(),
            "norms": self.norms,
            "rate": self._rate,
            "rules": self.rule_states,
            "algorithm": self._state,
        }

    def snapshot(self) -> dict[str, Any]:
        """As `state`, with copies of what a step changes in place."""
        state = self.state()
        copies = {name: state[name].clone() for name in ("parameters", *self._held)}
        return state | copies | {"optimizer": deepcopy(state["optimizer"])}

    def restore(self, state: dict[str, Any]) -> None:
        for name, held in {"parameters": self.parameters, **self._held}.items():
            held.copy_(state[name])
        self.norms, self._rate = state["norms"], state["rate"]
        self.rule_states, self._state = state["rules"], state["algorithm"]
        if self._optimizer:
            self._optimizer.load_state_dict(state["optimizer"])
            for saved in state["optimizer"]["state"].values():  # as it was: loading changes dtypes
                self._optimizer.state[self.parameters] = dict(saved)

    def _clock(self, round: int) -> float | None:
        if not self._backend.reads_freely:
            if round not in _TIMED_ON_A_GPU:
                return None
            self._backend.synchronize()
        return time.perf_counter()

    def _checked(self, outcome: Any) -> dict[str, Tensor]:
        update = outcome.get(UPDATE) if isinstance(outcome, dict) else None
        if not isinstance(update, Tensor) or update.shape != self.parameters.shape:
            wanted = f"{{'update': a tensor of shape {tuple(self.parameters.shape)}}}"
            found = described(outcome if update is None else update)
            raise ClientError(f"`aggregate` must return {wanted}, not {found}")
        is_fit = (update.dtype, update.device) == (self.parameters.dtype, self.parameters.device)
        return outcome if is_fit else {**outcome, UPDATE: update.to(self.parameters)}

    def _allowed(self, direction: Tensor) -> Tensor:
        if (constraint := self._method.constraint) is None or not self._rate:
            return direction
        here = self.parameters.double()
        return (here - constraint.project(here - self._rate * direction)) / self._rate

    def _project(self) -> None:
        if (constraint := self._method.constraint) is not None:
            self.parameters.copy_(constraint.project(self.parameters))

    def _descend(self, direction: Tensor) -> None:
        if self._optimizer is None:  # what torch.optim.SGD does, without its overhead
            self.parameters.add_(direction, alpha=-self._rate)
            return
        self._optimizer.param_groups[0]["lr"] = self._rate
        self.parameters.grad = direction.clone()
        self._optimizer.step()
        self.parameters.grad = None


def _as_state(given: Any, method: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise ClientError(f"`{method}` returned {described(given)}, not the next state: a dict")
    return given
