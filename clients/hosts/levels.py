"""What attackers control: the rows that they send, or only the data that they train on."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.hosts.turn import Turn
from fedpoison.clients.tools import checks
from fedpoison.clients.tools.inversions import Wanted
from fedpoison.clients.tools.poison_data import PoisonData
from fedpoison.clients.tools.pulls import Balance, balance_in, solved_for
from fedpoison.clients.view import Knowledge
from fedpoison.data import Data, Samples
from fedpoison.data.local_data import PerDatum, PerSource
from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, Repeated
from fedpoison.models import Model
from fedpoison.settings import Component
from fedpoison.settings.plugins import blamed
from fedpoison.strategies import Mean
from fedpoison.support.records import ATTACK, numbers
from fedpoison.training.reply import Reply

_ROUNDING = 1e-6


class Level(Component):
    """How an attack's wishes reach the server."""

    kind = "level"

    @abstractmethod
    def check(
        self, attack: Attack, data: Data, model: Model, poison_data: PoisonData, one_step: bool
    ) -> None:
        """`one_step` says whether a row is a single gradient."""

    @abstractmethod
    def send(self, turn: Turn) -> Reply: ...


class GradientLevel(Level):
    """Attackers send any rows."""

    name = "gradient"

    def check(
        self, attack: Attack, data: Data, model: Model, poison_data: PoisonData, one_step: bool
    ) -> None:
        if poison_data.inversion:
            raise ConfigError("poison_data.inversion needs level = 'data'")
        if poison_data.bounds_or_fixes and not attack.uses_data:
            raise ConfigError(
                f"attack {attack.title!r} sends gradients, so poison_data needs level = 'data'"
            )

    def send(self, turn: Turn) -> Reply:
        return turn.attacked()


class DataLevel(Level):
    """The rows that an attack wants are turned into data, on which attackers train honestly."""

    name = "data"

    def check(
        self, attack: Attack, data: Data, model: Model, poison_data: PoisonData, one_step: bool
    ) -> None:
        if attack.data_only:
            return
        poison_data.inversion_for(data, model).check(data, model)
        if not one_step:
            raise ConfigError(
                f"level = 'data' turns the gradients of attack {attack.title!r} into data, which "
                "give them in one step only: it needs local_steps = 1, and no `local` or "
                "`algorithm`"
            )

    def send(self, turn: Turn) -> Reply:
        members = turn.team.members
        if turn.team.attack.data_only:
            return turn.attacked()
        fixed, wanted, asked = members.poison_data.fixed, None, None
        if not (fixed and "data" in turn.state):
            wanted, asked = _choose_data(turn)
        samples, diagnostics = Samples(*turn.state["data"]), {}
        count = len(members.places if fixed else turn.attackers)
        rows, parts = _trained_on(samples, count, turn)
        if wanted is not None and asked is not None:
            found = _trained_on(samples, count, turn, wanted.parameters)[0] if fixed else rows
            diagnostics = {**asked.diagnostics, **numbers(_unmatched(found, wanted), ATTACK)}
        if fixed and turn.present is not None:
            index = torch.from_numpy(turn.present)
            rows, parts = rows.select(index), {name: part[index] for name, part in parts.items()}
        reply = Reply(turn.senders, rows, parts, diagnostics)
        if (sender := members.half.sender) is None:
            return reply
        return sender.sent(reply, turn.memory, turn.plan.round, "momentum of poisons")

    @staticmethod
    def as_held(kept: Samples, poisons: int, poison_data: PoisonData) -> Samples:
        """A datum is kept once, however many attackers hold how many copies."""
        copies = (poisons if len(kept) == 1 else 1) * (poison_data.size or 1)
        return kept.take(torch.arange(len(kept)).repeat_interleave(copies))


def _choose_data(turn: Turn) -> tuple[Wanted, Reply]:
    """Puts them in the state. Returns what they are for, and the attack's reply."""
    members, target, task = turn.team.members, turn.team.facts.target, turn.team.facts.task
    bounds, round = members.poison_data, turn.plan.round
    if bounds.fixed:
        turn = replace(turn, present=None)
    at_target = bounds.fixed and target is not None
    if at_target:  # a fixed set must do its work where training is meant to end
        assert target is not None
        honest = turn.team.oracle.honest_at(target, whole=True)
        turn = replace(turn, broadcast=turn.broadcast._replace(parameters=target), honest=honest)
    reply, count = turn.attacked(), len(turn.attackers)

    wanted = Wanted(
        rows=reply.rows,
        parameters=turn.broadcast.parameters,
        bounds=bounds,
        each=members.step_size,
        data=task.data,
        model=task.model,
        last=Samples(*turn.state["data"]) if "data" in turn.state else None,
        learner=members.half.trainer.learner,
        _honest=partial(members.first_batches, turn.attackers, round),
        _balance=partial(_balance, turn, reply.rows, at_target),
    )
    with blamed(inversion := bounds.inversion_for(task.data, task.model), f"in round {round}"):
        found = checks.inverted(
            inversion.invert(wanted), {1, count, count * wanted.each}, task.data
        )
    turn.state["data"] = (bounds.project(found.inputs), found.labels)
    return wanted, reply


def _balance(turn: Turn, rows: Gradients, at_target: bool) -> Balance:
    """What data must do together to have the effect of these rows."""
    probes = Knowledge.DEFENCE | Knowledge.HONEST_GRADIENTS in turn.team.attack.knows
    view = turn.view()
    if not probes or at_target or isinstance(solved_for(view.rule), Mean):
        return Balance(needed=rows.mean())
    return balance_in(view, view.honest, len(view.honest) / view.poisons, view.probe(rows))


def _trained_on(
    samples: Samples, count: int, turn: Turn, at: Tensor | None = None
) -> tuple[Gradients, Mapping[str, Tensor]]:
    """By so many attackers. However many copies of a datum one holds, its row is that of one."""
    members, holders = turn.team.members, min(count, len(samples))
    encoded, sizes = (
        members.half.trainer.learner.encode(samples),
        [len(samples) // holders] * holders,
    )
    data = PerSource(encoded, sizes) if members.are_sources else PerDatum(encoded)
    broadcast = turn.broadcast if at is None else turn.broadcast._replace(parameters=at)
    hosted = members.senders.at(range(holders))
    reply = members.half.trained(members.half.sources(hosted, data, None, turn.memory, broadcast))
    if holders == count:
        return reply.rows, reply.parts
    parts = {name: part.repeat(count) for name, part in reply.parts.items()}
    return Repeated(reply.rows.dense()[0], count), parts


def _unmatched(got: Gradients, wanted: Wanted) -> dict[str, Tensor]:
    """How far the data's gradients are from the wanted ones."""
    rows = wanted.distinct().double()
    if len(rows) == 1:
        gaps = (
            (got.row(0) - rows).norm(dim=1) if isinstance(got, Repeated) else got.distances(rows[0])
        )
    else:
        gaps = (got.dense() - rows).norm(dim=1)
    sizes, mean = rows.norm(dim=1), rows.mean(0)
    # A residual is a difference of scores, so its rounding does not shrink with the gradient.
    noise = 8 * torch.finfo(got.dtype).eps * (sizes + wanted.parameters.double().norm())
    missed = ~(gaps <= _ROUNDING * sizes + noise) | sizes.isinf()
    return {
        "unrealised": missed.double().mean(),
        "inversion_error": (gaps / sizes.where(sizes > 0, 1)).max(),
        "mean_inversion_error": (got.mean() - mean).norm() / mean.norm().where(mean.any(), 1),
    }
