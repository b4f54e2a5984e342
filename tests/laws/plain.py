"""A run as one would write it: a loop over participants, in float64, with autograd.

Of fedpoison it reads the settings, and `Draws`.
"""

import math
from collections import defaultdict
from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import torch
from scipy import stats
from torch.nn import functional

from tests.laws import plain_parts as parts


class TooFewRows(Exception):
    """A round in which rows that are not finite lower f, which has tests of its own."""


def chain(link):
    return [link, *chain(link.then if link.wraps else None)] if link else []


def scores(e, model, inputs):
    if e.normalize:  # the pictures have one channel
        pixels = e.data.load(e.seed).train.inputs[: e.data.count - e.validation]
        inputs = (inputs - pixels.mean()) / pixels.std(correction=0)
    if e.model.label() != "mlp":
        features = inputs[:, : e.model.dim]
        if e.model.label() == "softmax" and e.data.classes == 2:
            features = torch.cat([features, features.new_ones(len(features), 1)], 1)
        return features @ model.view(-1, features.shape[1]).T
    widths = [e.data.width, *[e.model.width] * e.model.depth, e.data.outputs]
    for depth, (before, after) in enumerate(pairwise(widths)):
        weight, bias, model = model.split(
            [after * before, after, len(model) - after * (before + 1)]
        )
        inputs = (inputs.relu() if depth else inputs) @ weight.view(after, before).T + bias
    return inputs


def loss(e, model, inputs, labels):
    outputs = scores(e, model, inputs.double())
    if outputs.shape[1] > 1:
        return functional.cross_entropy(outputs, labels.long())
    if e.data.classes:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.double())
    return (outputs[:, 0] - labels).square().mean() / 2


def gradient(e, model, inputs, labels):
    model = model.detach().requires_grad_()
    return torch.autograd.grad(loss(e, model, inputs, labels), model)[0]


def torch_optimizer(settings, model):
    kinds = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}
    return kinds[settings.name]([model], lr=settings.lr, **settings.options)


def assumed_f(e):
    given = [link.f for link in chain(e.strategy) if getattr(link, "f", None) is not None]
    if given or e.placed or not (e.sampled and (e.compromised or e.sample_attackers)):
        return given[0] if given else e.placed or e.poisons
    everyone = e.sources + (0 if e.compromised else e.poisons)
    f, count = (
        math.ceil(e.sampled * e.poisons / everyone),
        stats.hypergeom(everyone, e.poisons, e.sampled),
    )
    while count.sf(f) * e.rounds > 0.01 and parts.bears(e.strategy, f + 1, e.sampled):
        f += 1
    return f


class Simulator:
    """With a `shaker`, the rows' last digits and the ties go at random."""

    def __init__(self, experiment, draws, shaker=None):
        self.e, self.draws, self.shaker = experiment, draws, shaker
        self.memory, self.seen = defaultdict(dict), defaultdict(int)
        self.kept = {}  # by source: Ditto's whole model, or FedPer's last parameters
        if personal := draws.federation.personal:
            self.kept = defaultdict(personal.first.parameters.clone)
        self.row_rate = 1 if experiment.local else experiment.local_lr or experiment.optimizer.lr

    def run(self, rounds):
        e, past = self.e, []
        model = torch.tensor(parts.projected(self.draws.named(e.start), e.constraint))
        server = torch_optimizer(e.optimizer, model)
        ridge = e.ridge
        if isinstance(ridge, str):
            ridge = float(ridge.split("/")[0]) / math.sqrt(self.draws.honest_data)
        for round in range(1, rounds + 1):
            if (aggregate := self.aggregate(model, round)) is None:
                continue
            model.grad = torch.tensor(aggregate) + ridge * model
            step = server.param_groups[0]["lr"]
            moved = parts.projected((model - step * model.grad).numpy(), e.constraint)
            past.append(float((model - torch.tensor(moved)).norm() / step) if step else 0)
            server.param_groups[0]["lr"] = parts.rate(e.optimizer, round, e.rounds, past)
            server.step()
            model.copy_(torch.tensor(parts.projected(model.numpy(), e.constraint)))
        return model

    def aggregate(self, model, round):
        e, (honest, attackers) = self.e, self.draws.present(round)
        now = SimpleNamespace(
            model=model.numpy(),
            attackers=len(attackers),
            f=assumed_f(e),
            memory=self.memory["rule"],
            named=self.draws.named,
            ties=self.shaker,
            row_rate=self.row_rate,
            generator=self.draws.generator("rule", round),
            attackers_generator=self.draws.generator("attack", round),
        )
        self.is_void = not parts.bears(e.strategy, now.f, len(honest) + len(attackers))
        rows = [self.behave(one, model, round) for one in honest]
        for one in honest if e.method.algorithm.label() == "ditto" and not self.is_void else ():
            own = self.kept[one.number]
            self.descend(own, one, model, round, e.algorithm.strength)
        if not attackers or not self.attacks_in(round):
            rows += [self.behave(one, model, round) for one in attackers]
        elif (name := e.attack.label()) in parts.TRAINED:
            factor = getattr(e.attack, "scale", 1) * self.replacing(honest, attackers, round)
            rows += [factor * row for row in self.poisoned(attackers, model, round)]
        elif rows or name not in parts.OF_HONEST_ROWS:
            sent = parts.SENT[name](np.array(rows), now, e.attack)
            rows += list(np.broadcast_to(sent, (len(attackers), len(model))))
        finite = [place for place, row in enumerate(rows) if np.isfinite(row).all()]
        if not finite:
            return None
        if not parts.bears(e.strategy, now.f, len(finite)):
            if len(finite) == len(rows):
                return None
            raise TooFewRows
        now.sizes = np.array([one.size for one in [*honest, *attackers]])[finite]
        rows = np.array(rows)[finite]
        if self.shaker:
            rows += 1e-11 * np.abs(rows).mean() * self.shaker.standard_normal(rows.shape)
        return parts.aggregate(rows, now, e.strategy)

    def attacks_in(self, round):
        when = self.e.attack_rounds
        if self.e.attack is None or self.e.attack.label() == "benign" or when is None:
            return self.e.attack is not None and self.e.attack.label() != "benign"
        regular = range(when.first, (when.last or round) + 1, when.every)
        return round in (regular if when.listed is None else when.listed)

    def replacing(self, honest, attackers, round):
        """The factor that makes a mean move the model to the attackers' own."""
        e = self.e
        if not hasattr(e.attack, "sending") or e.attack.sending.label() != "replacement":
            return 1
        links = chain(e.strategy)
        by_size = links[-1].label() == "fedavg" or getattr(links[-1], "weighted", False)
        by_size = by_size and "bucketing" not in [link.label() for link in links]
        ours, theirs = (
            sum(one.size if by_size else 1 for one in some) for some in (honest, attackers)
        )
        step = parts.rate(e.optimizer, round, e.rounds)
        return (ours + theirs) / theirs * self.row_rate / step if step else 1

    def behave(self, one, model, round):
        row, generator = (
            self.train(one, model, round),
            self.draws.generator("send", round, one.number),
        )
        for place, link in enumerate(chain(self.e.send)):
            if self.shaker:
                row = row * (1 + 1e-11 * self.shaker.standard_normal(len(row)))
            row = parts.send(link, row, self.memory[one.number, place], generator)
        return row

    def train(self, one, model, round, poison=lambda *batch: batch, epochs=None, rate=None):
        e, own = self.e, model.clone()
        if e.local is None:
            row = 0
            for step in range((round - 1) * e.local_steps, round * e.local_steps):
                row = row + gradient(e, own, *poison(*one.batch(step + 1)))
                own = model - self.row_rate * row
        else:
            keeps = e.method.algorithm.label() == "fedper"
            own = torch.cat([own, self.kept[one.number]]) if keeps else own
            self.descend(own, one, model, round, e.local.proximal, poison, epochs, rate)
            row = model - own[: len(model)]
            if keeps and not self.is_void:
                self.kept[one.number] = own[len(model) :]
        memory = self.memory[one.number]
        memory["row"] = e.momentum * memory.get("row", 0) + (1 - e.momentum) * row.numpy()
        return memory["row"]

    def descend(self, own, one, model, round, pull, poison=lambda *b: b, epochs=None, rate=None):
        e = self.e
        settings = e.local.optimizer.replace(lr=rate or e.local.optimizer.lr)
        optimizer = torch_optimizer(settings, own)
        optimizer.param_groups[0]["lr"] = parts.rate(settings, round, e.rounds)
        epochs = epochs or e.local.epochs
        count = epochs or e.local.steps
        for number in range((round - 1) * count + 1, round * count + 1):
            for batch in one.epoch(number) if epochs else [one.batch(number)]:
                own.grad = gradient(e, own, *poison(*batch)) + (pull and pull * (own - model))
                torch.nn.utils.clip_grad_norm_(own, e.local.clip or math.inf)
                optimizer.step()

    def poisoned(self, attackers, model, round):
        e, attack = self.e, self.e.attack
        if attack.label() == "label-flip":
            highest = e.data.classes - 1 if e.data.classes else 0
            return [
                self.train(one, model, round, lambda x, y: (x, highest - y)) for one in attackers
            ]
        if not e.sources:  # they count together, as one attacker with a datum from each
            both = map(torch.cat, zip(*(one.batch(round) for one in attackers), strict=True))
            inputs, labels = self.planted(0, 1, *both)
            return [
                gradient(e, model, x[None], y[None]).numpy()
                for x, y in zip(inputs, labels, strict=True)
            ]
        return [
            self.train(
                one,
                model,
                round,
                lambda *batch, one=one: self.planted(one.place, e.poisons, *batch),
                attack.epochs,
                attack.lr,
            )
            for one in attackers
        ]

    def planted(self, attacker, attackers, inputs, labels):
        attack, inputs, labels = self.e.attack, inputs.clone(), labels.clone()
        places = [i for i, y in enumerate(labels) if attack.source_class in (None, y)]
        start, share = Fraction(2 * attacker + 1, 2 * attackers), Fraction(str(attack.share))
        before, self.seen[attacker] = self.seen[attacker], self.seen[attacker] + len(places)
        count = int(start + self.seen[attacker] * share) - int(start + before * share)
        for place in (places[int(k / share)] for k in range(count)):
            labels[place] = attack.target_class
            if attack.label() != "class-flip":
                inputs[place].view(4, 4)[-attack.size :, -attack.size :] = 1
        return inputs, labels
