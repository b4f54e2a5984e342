"""Local training, whose rows are model updates."""

import logging
from copy import deepcopy

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg
from torch.optim import lr_scheduler

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.data.batches import Batches
from fedpoison.engines import local
from fedpoison.engines.local import Listener
from fedpoison.errors import ConfigError
from fedpoison.rounds.federation import Federation
from fedpoison.strategies.flower.in_process import InProcessGrid, in_process
from fedpoison.support import trees
from tests.names import ATTACKS_ON_ANY_DATA, RULES
from tests.spies import timeless
from tests.training import plain

CPU = torch.device("cpu")
MOMENTUM = plain.RECIPES["momentum"]


@pytest.mark.parametrize("name", plain.RECIPES)
def test_parameters_and_buffers_are_a_plain_pytorch_loop_s(name):
    e = plain.experiment(plain.RECIPES[name])
    gap = plain.gap(fp.run(e).state_dict(), plain.fedavg(e.data, plain.RECIPES[name]))
    print(f"gap {gap:.1e}")
    assert gap <= 1e-8


def test_they_are_those_of_flower_s_fedavg_over_ordinary_clients():
    e = plain.experiment(MOMENTUM)

    def answer(message):
        source, content = message.metadata.dst_node_id - 2, message.content
        state, round = content["arrays"].to_torch_state_dict(), content["config"]["server-round"]
        arrays = ArrayRecord(plain.train(state, e.data, source, round, MOMENTUM))
        metrics = MetricRecord({"num-examples": plain.SIZES[source]})
        return [Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)]

    grid, first = InProcessGrid(range(2, 7), answer), ArrayRecord(plain.network().state_dict())
    with in_process(logging.ERROR):
        theirs = FedAvg(fraction_evaluate=0).start(grid, first, plain.ROUNDS).arrays
    theirs = theirs.to_torch_state_dict()
    theirs["1.num_batches_tracked"].floor_()  # Flower's has become a float
    print(f"gap {(gap := plain.gap(fp.run(e).state_dict(), theirs)):.1e}")
    assert gap <= 1e-8


def test_an_epoch_uses_each_datum_once_and_leaves_none_alone():
    chance = np.random.default_rng(0)
    for count, size in chance.integers(2, 40, (200, 2)).tolist():
        for least in (1, 2):
            batches = Batches(count, size, 0).epoch(1, least)
            assert sorted(np.concatenate(batches)) == list(range(count))
            assert {len(batch) for batch in batches[:-1]} <= {size}
            assert least <= len(batches[-1]) < size + least


@pytest.mark.parametrize("place", ["server", "local"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("exponential(gamma=0.8)", lambda o: lr_scheduler.ExponentialLR(o, 0.8)),
        ("step(step_size=3, gamma=0.5)", lambda o: lr_scheduler.StepLR(o, 3, 0.5)),
        ("cosine(eta_min=0.01)", lambda o: lr_scheduler.CosineAnnealingLR(o, 10, 0.01)),
    ],
)
def test_a_schedule_is_pytorch_s(small, ours, theirs, place):
    optimizer = {"name": "sgd", "lr": 0.1, "schedule": ours}
    changes = {"optimizer": optimizer} if place == "server" else {"local": {"optimizer": optimizer}}
    e = small(strategy="mean", poisons=0, sources=1, rounds=10, **changes)
    train, weights = e.data.load(0).train, torch.zeros(12, dtype=torch.float64, requires_grad=True)
    scheduler = theirs(sgd := torch.optim.SGD([weights], lr=0.1))
    for _ in range(10):
        sgd.zero_grad()
        ((train.inputs.double() @ weights - train.labels).square().mean() / 2).backward()
        sgd.step()
        scheduler.step()
    torch.testing.assert_close(fp.run(e).parameters, weights.detach(), rtol=0, atol=1e-12)


STEPS = {"sources": 15, "batch": 4, "rounds": 3, "tolerance": 0}
ATTACKS = sorted(ATTACKS_ON_ANY_DATA)


@pytest.mark.filterwarnings("ignore:every poison held NaN")
@pytest.mark.parametrize(
    "changes",
    [
        *({"strategy": rule, "attack": "sign-flip"} for rule in RULES),
        *({"strategy": "clipmean", "attack": attack} for attack in [*ATTACKS, "optimal+alie"]),
    ],
    ids=str,
)
def test_every_rule_and_attack_takes_updates(small, changes):
    """At a local rate of 1, an update is the sum of the gradients that `local_steps` sends."""
    data = {"name": "logistic", "size": 120, "dim": 12}
    common = {"data": data, "model": "logistic", "optimizer": {"lr": 0.1}, **STEPS, **changes}
    if changes["attack"] in ("single-poison", "stationary"):  # `honest_at` has no batches in one
        common["batch"] = None
    sums = fp.run(small(local_steps=2, local_lr=1, **common))
    updates = fp.run(small(local={"steps": 2, "optimizer": {"lr": 1}}, **common))
    torch.testing.assert_close(updates.parameters, sums.parameters, rtol=1e-6, atol=1e-8)


def test_attackers_who_tamper_with_nothing_train_as_honest_sources_do():
    class Meddling(Attack):
        knows = Knowledge.OWN_DATA

        def local_gradients(self, view, parameters, gradients):
            return gradients

    meddled, benign = (
        fp.run(plain.experiment(MOMENTUM, attack=attack, poisons=2)).state_dict()
        for attack in (Meddling, "benign")
    )
    assert plain.gap(meddled, benign) <= 1e-12


def test_a_robust_rule_takes_the_median_of_the_buffers():
    e = plain.experiment(MOMENTUM, strategy="geomed", rounds=1)
    first = plain.network().state_dict()
    own = [plain.train(first, e.data, source, 1, MOMENTUM) for source in range(5)]
    for name, buffer in fp.run(e).module().named_buffers():
        torch.testing.assert_close(buffer, torch.stack([s[name] for s in own]).median(0).values)


def test_a_run_resumed_after_any_round_ends_where_an_unbroken_one_does():
    changes = {"sampled": 3, "momentum": 0.5, "attack": "label-flip", "poisons": 1}
    e = plain.experiment(plain.RECIPES["adam, decaying"], optimizer="adam", **changes)
    saved, results = [], []

    def train(checkpoint):
        listener = Listener(
            on_result=lambda run, result: results.append(result),
            on_round=lambda run, round, take: saved.append(deepcopy(trees.flatten(take()))),
            resume=lambda run: checkpoint and trees.unflatten(checkpoint, CPU),
        )
        local.run_all([e.setup], CPU, listener)

    train(None)
    for checkpoint in list(saved):
        train(checkpoint)
    assert len(results) == plain.ROUNDS
    for result in results[1:]:
        assert plain.gap(result.state_dict(), results[0].state_dict()) == 0
        assert timeless(result.history).equals(timeless(results[0].history))


def test_only_sources_that_have_taken_part_have_a_momentum(small):
    federation = Federation(small(sources=100, sampled=3, momentum=0.9, poisons=0).setup, CPU)
    rounds = federation.rounds()
    for round in (1, 2):
        rounds.play(round)
    came = {*federation.population.honest_in(1), *federation.population.honest_in(2)}
    assert rounds.link.state()["sources"].keys() == came


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"local_steps": 2}, "cannot be mixed with local_steps or local_lr: give local.steps"),
        ({"local_lr": 0.1}, "cannot be mixed"),
        ({"batch": 1}, "BatchNorm, which cannot train on a batch of one, but batch = 1"),
        ({"partition": "iid", "sources": 100}, "a source would hold one datum"),
        ({"partition": "iid"}, "local needs `sources`"),
        ({"local": {"epochs": 1, "steps": 2}}, "not both"),
        ({"local": {"epoch": 1}}, "Did you mean 'epochs'"),
        ({"local": 3}, "local must be a table"),
        ({"local": {"schedule": "appendix-g"}}, "it is the server's"),
        ({"local": None, "buffers": "sent"}, "needs `local`"),
        ({"strategy": "bucketing+mean(weighted=true)"}, "bucketing"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused_before_training(changes, message):
    with pytest.raises(ConfigError, match=message):
        fp.run(plain.experiment(MOMENTUM).replace(**changes), on_round=pytest.fail)
