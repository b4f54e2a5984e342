"""Settings that are right alone stay right together, or are refused."""

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.errors import ConfigError
from fedpoison.rounds.federation import Federation
from tests.spies import attackers_reply

CPU = torch.device("cpu")
OPPOSITE = {"name": "stationary", "target": "opposite"}


@pytest.mark.parametrize(("attack", "rule"), [("single-poison", "mean"), (OPPOSITE, "clipmean")])
def test_a_target_is_held_against_local_steps(small, attack, rule):
    rule = {"name": rule} | ({"radius": 100} if rule == "clipmean" else {})
    e = small(attack=attack, strategy=rule, start="opposite", sources=6, local_steps=5)
    assert fp.run(e.replace(optimizer={"lr": 0.05})).metrics["target_distance"] < 1e-12


def test_a_fixed_poison_cancels_one_batch(small):
    fixed = {"level": "data", "poison_data": {"fixed": True}, "poisons": 1, "rounds": 1}
    e = small(attack="takeover", strategy="mean", batch=30, **fixed)
    target, honest = -e.data.true_model.numpy(), e.data.load(0).train
    sums = []
    for samples in (honest, fp.run(e).poisons):
        x, y = samples.inputs.double().numpy(), samples.labels.numpy()
        sums.append(x.T @ (x @ target - y))
    np.testing.assert_allclose(sums[1], -sums[0] * 30 / 120, rtol=1e-9)


def test_sampled_attackers_cancel_each_round_s_honest_sources(small):
    e = small(attack="single-poison", strategy="mean", sources=6, sampled=7, sample_attackers=True)
    federation, counts = Federation(e.setup, CPU), set()
    mean = federation.honest_at(target := federation.parameters_at(e.threat.target)).mean()
    for round in range(1, 9):
        sent = attackers_reply(federation, target, round).rows
        torch.testing.assert_close(sent.dense().sum(0), -(7 - len(sent)) * mean)
        counts.add(len(sent))
    assert len(counts) > 1


@pytest.mark.parametrize("bound", ["ball", "box"])
def test_bounded_disguised_poisons_are_labelled_by_the_target(small, bound):
    attack = {**OPPOSITE, "disguised": True}
    e = small(attack=attack, strategy="geomed", level="data", poison_data={bound: 1}, rounds=1)
    poisons = fp.run(e).poisons
    np.testing.assert_allclose(poisons.inputs.double() @ -e.data.true_model, poisons.labels)


def test_attackers_with_more_data_than_the_honest_use_a_batch(small):
    e = small(attack="sign-flip", sources=10, batch=12, poison_data={"size": 50})
    roster = Federation(e.setup, CPU).roster
    held = roster.held_by_attackers(range(3), roster.attackers_data(range(3)))
    assert held.at(1, None).sizes == [12] * 3


def test_nobody_trains_on_validation_data(small):
    data = Arrays(inputs=torch.arange(200.0)[:, None], labels=torch.rand(200))
    roster = Federation(small(data=data, attack="sign-flip", validation=80).setup, CPU).roster
    held_out = roster.dataset.train.inputs[-80:]
    assert not torch.isin(roster.draw(500, "server's data").inputs, held_out).any()


def test_a_run_diverges_when_every_honest_row_overflows_and_not_when_the_attackers_do(small):
    overflowing = small(sources=10, local_steps=100, local_lr=1e6, attack="benign", poisons=0)
    assert fp.run(overflowing).status == "diverged"
    assert fp.run(small(sources=2, attack="non-finite", strategy="mean")).status == "undelivered"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"level": "data", "local_steps": 2}, "needs local_steps = 1"),
        ({"momentum": 0.9, "stop_norm": 0.1}, "momentum sends"),
        ({"strategy": "median"}, "Did you mean 'cwmed'"),
        ({"attack": "mine.py"}, "as in 'mine.py:Name'"),
    ],
)
def test_what_cannot_work_is_named(small, changes, message):
    with pytest.raises(ConfigError, match=message):
        small(sources=10, **changes)
