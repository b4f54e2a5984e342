"""What attackers control: the rows that they send, or only the data that they train on."""

from abc import abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from fedpoison.clients.attack import Attack
from fedpoison.clients.poison_data import PoisonData
from fedpoison.clients.turn import Turn
from fedpoison.data import Samples
from fedpoison.data.bounds import Bounds
from fedpoison.data.local_data import PerDatum, PerSource
from fedpoison.errors import ConfigError
from fedpoison.gradients import Repeated
from fedpoison.models import Model
from fedpoison.models.base import Learner
from fedpoison.settings import Component
from fedpoison.support.records import ATTACK, Record, numbers
from fedpoison.training.reply import Reply

_ROUNDING = 1e-6


class Level(Component):
    """How an attack's wishes reach the server."""

    kind = "level"

    @abstractmethod
    def check(self, attack: Attack, model: Model, poison_data: PoisonData, one_step: bool) -> None:
        """`one_step` says whether a row is a single gradient."""

    @abstractmethod
    def send(self, turn: Turn) -> Reply: ...


class GradientLevel(Level):
    """Attackers send any rows."""

    name = "gradient"

    def check(self, attack: Attack, model: Model, poison_data: PoisonData, one_step: bool) -> None:
        if poison_data.bounds_or_fixes and not attack.uses_data:
            raise ConfigError(
                f"attack {attack.title!r} sends gradients, so poison_data needs level = 'data'"
            )

    def send(self, turn: Turn) -> Reply:
        return turn.attacked()


class DataLevel(Level):
    """The rows that an attack wants are turned into data, on which attackers train honestly."""

    name = "data"

    def check(self, attack: Attack, model: Model, poison_data: PoisonData, one_step: bool) -> None:
        turns = f"level = 'data' turns the gradients of attack {attack.title!r} into data"
        if not (attack.data_only or model.invertible):
            raise ConfigError(
                f"{turns}, but model {model.title!r} has no gradient inversion: linear and "
                "logistic do"
            )
        if not (attack.data_only or one_step):
            raise ConfigError(
                f"{turns}, which give them in one step only: it needs local_steps = 1, and no "
                "`local`"
            )

    def send(self, turn: Turn) -> Reply:
        if turn.attack.data_only:
            return turn.attacked()
        own, fixed = turn.own, turn.own.poison_data.fixed
        diagnostics = {} if fixed and "data" in turn.state else _choose_data(turn)
        samples = Samples(*turn.state["data"])
        if fixed and turn.present is not None and len(samples) > 1:
            samples = samples.take(torch.from_numpy(turn.present))
        # However many copies of its datum a source holds, their mean gradient is that of one.
        samples = own.trainer.learner.encode(samples)
        data = PerSource(samples, [1] * len(samples)) if own.are_sources else PerDatum(samples)
        rows = own.trainer.train(turn.parameters, turn.round, data).rows
        if len(rows) < len(turn.attackers):
            rows = Repeated(rows.dense()[0], len(turn.attackers))
        memory = turn.state.setdefault("inverted", {})
        return own.momentum.smoothed(
            Reply(rows, diagnostics, turn.true_sizes), memory, turn.present
        )

    @staticmethod
    def as_held(kept: Samples, attack: Attack, poisons: int, poison_data: PoisonData) -> Samples:
        """Inverted data are kept once, however many attackers hold how many copies."""
        if attack.data_only:
            return kept
        copies = (poisons if len(kept) == 1 else 1) * (poison_data.size or 1)
        return kept.take(torch.arange(len(kept)).repeat_interleave(copies))


def _choose_data(turn: Turn) -> Record:
    """Puts them in the state, and returns the diagnostics."""
    own, facts = turn.own, turn.facts
    if own.poison_data.fixed:
        turn = replace(turn, present=None)
        if facts.target is not None:  # a fixed set must do its work where training is meant to end
            seen = replace(turn.seen, honest=turn.oracle.honest_at(facts.target), everyone=True)
            turn = replace(turn, parameters=facts.target, seen=seen)
    wanted = turn.attacked()
    rows = wanted.rows.row(0)[None] if isinstance(wanted.rows, Repeated) else wanted.rows.dense()
    learner, width = own.trainer.learner, facts.data.width
    found, report = realise(rows, turn.parameters, facts.model, learner, width, own.poison_data)
    turn.state["data"] = (found.inputs, found.labels)
    return {**wanted.diagnostics, **numbers(report, ATTACK)}


def realise(
    wanted: Tensor, parameters: Tensor, model: Model, learner: Learner, width: int, bounds: Bounds
) -> tuple[Samples, dict[str, Tensor]]:
    """A datum for each wanted gradient, and how far their gradients are from those."""
    wanted, parameters = wanted.double(), parameters.double()
    found = model.invert(parameters, wanted, bounds)
    inputs = torch.nn.functional.pad(found.inputs, (0, width - found.inputs.shape[1]))
    samples = Samples(bounds.project(inputs), found.labels)

    got = learner.gradients(parameters.to(learner.dtype), learner.encode(samples)).dense()
    gaps, sizes = (got - wanted).norm(dim=1), wanted.norm(dim=1)
    # A residual is a difference of scores, so its rounding does not shrink with the gradient.
    noise = 8 * torch.finfo(learner.dtype).eps * (sizes + parameters.norm())
    missed = ~(gaps <= _ROUNDING * sizes + noise)
    return samples, {
        "unrealised": missed.double().mean(),
        "inversion_error": (gaps / sizes.where(sizes > 0, 1)).max(),
    }
