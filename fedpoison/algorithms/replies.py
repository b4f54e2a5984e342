"""A round's replies on the server: as they came, and as an algorithm may see them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from fedpoison.algorithms.parts import Part
from fedpoison.errors import unknown
from fedpoison.gradients import Dense, Gradients, Stacked
from fedpoison.settings.plugins import blamed
from fedpoison.strategies import Aggregate, Context, Rule
from fedpoison.strategies.context import Reported
from fedpoison.strategies.shuffling import apply_blindly
from fedpoison.strategies.tools.screening import completed
from fedpoison.training.reply import UPDATE, Reply, joined


class Inbox:
    """The honest replies and then the attackers', as one matrix for the rule.

    `states` holds the rule's, for each part that goes through it. They are never changed.
    """

    def __init__(
        self,
        honest: Reply,
        poisons: Reply | None,
        rule: Rule,
        parts: Mapping[str, Part],
        context: Context,
        states: Mapping[str, Any],
    ) -> None:
        self.honest, self.poisons, self.rule, self.parts = honest, poisons, rule, parts
        self.rows, self.ids, self.sizes = honest.rows, honest.senders.ids, honest.sizes
        self._replies, self._states = [honest], states
        if poisons:
            self._replies.append(poisons)
            self.rows = Stacked([honest.rows, poisons.rows])
            self.ids = torch.cat([self.ids, poisons.senders.ids])
            self.sizes = torch.cat([self.sizes, poisons.sizes])
        reported = {name: self._numbers(name) for name, part in parts.items() if part.is_reported}
        self.context = context.with_senders(self.ids, self.sizes, **reported)
        self.answers: dict[str, Aggregate | None] = {}

    @property
    def parameters(self) -> Tensor:
        assert self.context.parameters is not None
        return self.context.parameters

    def answer(self, name: str = UPDATE) -> Aggregate | None:
        """The rule's, for the update or a `Vector`. None if too few rows of it are usable."""
        if name not in self.answers:
            rows, context = self.rows, self.context
            if name != UPDATE:
                rows = Stacked([self._vectors(name, reply) for reply in self._replies])
                context = replace(context, stream=f"rule for {name}")
            self.answers[name] = apply_blindly(self.rule, rows, self._states.get(name), context)
        return self.answers[name]

    def part(self, name: str) -> Tensor | None:
        """(n, …), with NaN for those who left it out. None if all did."""
        given = [{name: r.parts[name]} if name in r.parts else {} for r in self._replies]
        return joined(given, [len(reply.rows) for reply in self._replies]).get(name)

    def _numbers(self, name: str) -> Tensor:
        numbers = self.part(name)
        numbers = torch.full_like(self.sizes, torch.nan) if numbers is None else numbers
        return completed(numbers, numbers[: len(self.honest.rows)])

    def _vectors(self, name: str, reply: Reply) -> Gradients:
        if name in reply.parts:
            return Dense(reply.parts[name])
        return Dense(self.parameters.new_full(reply.rows.shape, torch.nan))


class Replies:
    """Those of one round. Their order tells nothing of who attacks.

    Examples:
        >>> def aggregate(self, state, replies):  # of an Algorithm
        ...     return {"update": replies.share * replies.combined("update")}
    """

    def __init__(self, inbox: Inbox, participants: int) -> None:
        self._inbox, self._participants = inbox, participants

    def __len__(self) -> int:
        """How many replied."""
        return len(self._inbox.rows)

    @property
    def round(self) -> int:
        """From 1."""
        return self._inbox.context.round

    @property
    def share(self) -> float:
        """Of all the participants, those who replied."""
        return len(self) / self._participants

    @property
    def sizes(self) -> Tensor:
        """(n,) counts of data, in float64, as their senders claim them."""
        return self._inbox.sizes[self._inbox.ids.argsort()]

    @property
    def reported(self) -> Mapping[str, Tensor]:
        """Each `Number` by its name: (n,), in float64 and in the order of `sizes`."""
        return Reported(self._inbox.context.selecting(self._inbox.ids.argsort()).reported)

    def combined(self, name: str) -> Tensor:
        """One value from all of a part's.

        Args:
            name: "update", or one of the algorithm's `parts`.

        Returns:
            The rule's (d,) aggregate of the updates or of a `Vector`, or the median of a `Number`.
        """
        inbox = self._inbox
        if name == UPDATE and (answer := inbox.answer()):  # without one there is no step
            return answer.vector
        if name not in inbox.parts:
            raise unknown("part", name, [UPDATE, *inbox.parts])
        with blamed(inbox.rule, f"in round {self.round}"):
            return inbox.parts[name].combine(inbox, name)
