"""Small made-up rounds, and a stand-in for the server that plays them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from fedpoison.gradients import Dense, Gradients
from fedpoison.settings.plugins import blamed
from fedpoison.strategies import Aggregate, Context, Rule
from fedpoison.strategies.context import Evaluated
from fedpoison.support.streams import torch_stream


class Broken(Exception):
    """A rule has broken its contract, in the way that the message says."""


class _Bowl:
    """Stands for the server's data: the loss is least at zero, and outputs are parameters."""

    def __call__(self, parameters: Tensor) -> Evaluated:
        return Evaluated(parameters.double().square().mean(), parameters[None, -3:].double())

    def on_batch(self, count: int, generator: torch.Generator) -> "_Bowl":
        return self

    on_noise = on_batch


@dataclass(frozen=True)
class Case:
    """`rounds` is (rounds, n, d). A rule that must be told f is told this one."""

    given: Rule
    f: int
    rounds: Tensor

    @property
    def rule(self) -> Rule:
        return self.given.with_default_f(self.f)

    @property
    def count(self) -> int:
        return self.rounds.shape[1]

    @property
    def is_playable(self) -> bool:
        """With a minority of attackers, and as many rows as the rule asks for."""
        return self.rounds.numel() > 0 and 2 * self.f < self.count and self.rule.accepts(self.count)

    def on(self, rounds: Tensor) -> "Case":
        return replace(self, rounds=rounds)

    def context(self, round: int, senders: Tensor | None = None) -> Context:
        """Each of `senders` has an id and a size of its own. By default they count from 0."""
        senders = torch.arange(self.count) if senders is None else senders.clone()
        dim = self.rounds.shape[2]
        model = torch.linspace(1, 2, dim).double().mul_(1 + round / 10).cos_().to(self.rounds.dtype)
        return Context(
            round=round,
            ids=senders,
            sizes=1.0 + senders.double() % 3,
            reported={"loss": 1 + senders.double() % 5 / 4},
            parameters=model,
            shapes={"weight": (3, dim // 3) if dim % 3 == 0 else (1, dim)},
            server_gradient=torch.ones(dim, dtype=torch.float64),
            evaluate=_Bowl(),
        )

    def step(self, rows: Gradients, state: Any, context: Context) -> Aggregate:
        with blamed(rule := self.rule, f"in round {context.round}"):
            result = rule.apply(rows, state, context)
        if result is None:
            raise Broken("it gave no answer")
        return result

    def play(
        self,
        rounds: Sequence[Gradients] | None = None,
        senders: Tensor | None = None,
        *,
        between: Callable[[Any], Any] = lambda state: state,
        **changes: Any,
    ) -> Tensor:
        """Each round's answer. `between` is done to the state, and `changes` to the contexts."""
        answers, state = [], None
        for round, rows in enumerate(rounds or map(Dense, self.rounds.clone()), 1):
            context = replace(self.context(round, senders), **changes)
            result = self.step(rows, state, context)
            answers.append(result.vector.clone())
            state = between(result.state)
            assert context.parameters is not None
            context.parameters.fill_(torch.nan)  # a server's model changes in place
        return torch.stack(answers)

    def smaller(self) -> Iterator["Case"]:
        """With less in it, the greatest savings first."""
        rounds = self.rounds
        for axis in (0, 2, 1):
            for gone in reversed(range(size := rounds.shape[axis])):
                rest = [place for place in range(size) if place != gone]
                yield self.on(rounds.index_select(axis, torch.tensor(rest, dtype=torch.long)))
        if self.f and getattr(self.given, "f", None) is None:
            yield replace(self, f=self.f - 1)
        for decimals in (0, 1):
            if not torch.equal(rounded := rounds.round(decimals=decimals) + 0, rounds):
                yield self.on(rounded)


def drawn(rounds: int, count: int, dim: int, seed: int) -> Tensor:
    """Rows about one point, each participant at a distance of its own, with no ties."""
    generator = torch_stream(seed, "check")
    noise = torch.randn(rounds, count, dim, generator=generator, dtype=torch.float64)
    spreads = torch.linspace(0.4, 1.2, count)[torch.randperm(count, generator=generator)] ** 4
    return 1 + spreads[:, None] * noise
