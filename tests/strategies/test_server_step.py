"""What a recipe needs of the robust strategies: the server's optimizer, and f as a share."""

import numpy as np
import pytest
import torch
from scipy import stats

import fedpoison as fp
from fedpoison.clients.flower import momentum_mod
from fedpoison.strategies import CwTM, Rule
from tests.strategies.apps import BOTH, play

START, CHANGES = np.arange(4.0), np.random.default_rng(0).normal(size=(5, 10, 4))


def client(place, arrays, round):
    return {"w": arrays["w"] - CHANGES[round - 1, place]}


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ({"lr": 0.25}, lambda model: torch.optim.SGD(model, 0.25, weight_decay=0.1)),
        (
            {"lr": 0.5, "momentum": 0.9},
            lambda model: torch.optim.SGD(model, 0.5, 0.9, weight_decay=0.1),
        ),
        ({"name": "adam", "lr": 0.1}, lambda model: torch.optim.Adam(model, 0.1, weight_decay=0.1)),
    ],
)
def test_the_server_steps_as_torch_s_optimizer_does(kind, given, plain):
    strategy = kind("cwtm(f=20%)", optimizer=given | {"schedule": "cosine"}, ridge=0.1, rounds=5)
    found, _ = play(strategy, {"w": START}, 10, client, rounds=5)
    optimizer = plain([model := torch.tensor(START)])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)
    for changes in CHANGES:
        model.grad = torch.tensor(stats.trim_mean(changes, 0.2))
        optimizer.step()
        schedule.step()
    np.testing.assert_allclose(found["w"], model, atol=1e-12)


@pytest.mark.parametrize(("rows", "count"), [(5, 1), (10, 2), (11, 3), (25, 5)])
def test_a_share_of_attackers_is_rounded_up(rows, count):
    values = torch.randn(rows, 3, generator=torch.Generator().manual_seed(rows))
    for name in "cwtm", "nnm+cwtm", "arc+geomed":
        shared, counted = (Rule.resolve(f"{name}(f={f})") for f in ("20%", count))
        assert torch.equal(shared(values), counted(values))


def test_in_an_experiment_the_share_is_of_a_round_s_rows(small):
    assert small(sources=40, sampled=12, strategy="cwtm(f=20%)").rule == CwTM(f=3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CwTM(f=0.2), "a share under 100% such as '20%'"),
        (lambda: CwTM(f="120%"), "a share under 100%"),
        (lambda: CwTM(f=-1), "key 'f'"),
        (lambda: CwTM(f="50%")(torch.ones(4, 2)), "2f < n"),
        (lambda: BOTH[0]("cwmed", optimizer={"schedule": "cosine"}), "needs the run's `rounds=`"),
        (lambda: BOTH[1]("cwmed", optimizer={"rate": 2}), "unknown sgd key 'rate'"),
        (lambda: BOTH[0]("cwmed", ridge=-1), "ridge"),
        (lambda: momentum_mod(1), "under 1"),
    ],
)
def test_bad_settings_name_their_cause(make, message):
    with pytest.raises(fp.ConfigError, match=message):
        make()
