"""What attackers control: the rows that they send, or only the data that they train on."""

from abc import abstractmethod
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
from fedpoison.support.records import ATTACK, Record, numbers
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
                "give them in one step only: it needs local_steps = 1, and no `local`"
            )

    def send(self, turn: Turn) -> Reply:
        if turn.attack.data_only:
            return turn.attacked()
        own, fixed = turn.own, turn.own.poison_data.fixed
        chosen = not (fixed and "data" in turn.state)
        wanted, diagnostics = _choose_data(turn) if chosen else (None, {})
        samples = Samples(*turn.state["data"])
        rows = _rows_of(samples, len(own.sizes if fixed else turn.attackers), turn)
        if wanted is not None:
            found = _rows_of(samples, len(wanted.rows), turn, wanted.parameters) if fixed else rows
            diagnostics = {**diagnostics, **numbers(_unmatched(found, wanted), ATTACK)}
        if fixed and turn.present is not None:
            rows = rows.select(torch.from_numpy(turn.present))
        memory = turn.state.setdefault("inverted", {})
        return own.momentum.smoothed(
            Reply(rows, diagnostics, turn.true_sizes), memory, turn.present
        )

    @staticmethod
    def as_held(kept: Samples, poisons: int, poison_data: PoisonData) -> Samples:
        """A datum is kept once, however many attackers hold how many copies."""
        copies = (poisons if len(kept) == 1 else 1) * (poison_data.size or 1)
        return kept.take(torch.arange(len(kept)).repeat_interleave(copies))


def _choose_data(turn: Turn) -> tuple[Wanted, Record]:
    """Puts them in the state. Returns what they are for, and the attack's diagnostics."""
    own, facts = turn.own, turn.facts
    if own.poison_data.fixed:
        turn = replace(turn, present=None)
        if facts.target is not None:  # a fixed set must do its work where training is meant to end
            seen = replace(turn.seen, honest=turn.oracle.honest_at(facts.target), everyone=True)
            turn = replace(turn, parameters=facts.target, seen=seen)
    reply, count = turn.attacked(), len(turn.attackers)

    wanted = Wanted(
        rows=reply.rows,
        parameters=turn.parameters,
        bounds=own.poison_data,
        each=own.step_size,
        data=facts.data,
        model=facts.model,
        last=Samples(*turn.state["data"]) if "data" in turn.state else None,
        _learner=own.trainer.learner,
        _honest=partial(own.first_batches, turn.attackers, turn.round),
        _balance=partial(_balance, turn, reply.rows),
    )
    with blamed(
        inversion := own.poison_data.inversion_for(facts.data, facts.model),
        f"in round {turn.round}",
    ):
        found = checks.inverted(
            inversion.invert(wanted), {1, count, count * wanted.each}, facts.data
        )
    turn.state["data"] = (own.poison_data.project(found.inputs), found.labels)
    return wanted, reply.diagnostics


def _balance(turn: Turn, rows: Gradients) -> Balance:
    """What data must do together to have the effect of these rows."""
    probes = Knowledge.DEFENCE | Knowledge.HONEST_GRADIENTS in turn.attack.knows
    view = turn.view()
    if not probes or turn.seen.everyone or isinstance(solved_for(view.rule), Mean):
        return Balance(needed=rows.mean())
    return balance_in(view, view.honest, len(view.honest) / view.poisons, view.probe(rows))


def _rows_of(samples: Samples, count: int, turn: Turn, at: Tensor | None = None) -> Gradients:
    """Of so many attackers. However many copies of a datum one holds, its row is that of one."""
    own, holders = turn.own, min(count, len(samples))
    encoded, sizes = own.trainer.learner.encode(samples), [len(samples) // holders] * holders
    data = PerSource(encoded, sizes) if own.are_sources else PerDatum(encoded)
    rows = own.trainer.train(turn.parameters if at is None else at, turn.round, data).rows
    return Repeated(rows.dense()[0], count) if holders < count else rows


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
