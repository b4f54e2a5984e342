"""A Flower strategy in one of our runs is heard, or refused by name."""

import numpy as np
import pytest
import torch
from flwr.serverapp import strategy as stock
from torch import nn

import fedpoison as fp
from fedpoison.errors import ClientError

PRIVACY = {"noise_multiplier": 0.0, "num_sampled_clients": 6}


def run(small, **changes):
    return fp.run(small(**{"sources": 6, "poisons": 0, "attack": None, "rounds": 4} | changes))


@pytest.mark.parametrize(
    ("strategy", "named"),
    [
        (stock.FedProx(proximal_mu=1.0), "'proximal-mu'.*give `local`"),
        ({"name": stock.FedProx, "proximal_mu": 0.1}, "'proximal-mu'"),
        (
            stock.DifferentialPrivacyClientSideFixedClipping(stock.FedAvg(), 0, 1, 6),
            "clipping_norm",
        ),
        (
            stock.DifferentialPrivacyClientSideAdaptiveClipping(stock.FedAvg(), 0, 6),
            "clipping_norm",
        ),
        (
            stock.DifferentialPrivacyServerSideFixedClipping(stock.FedProx(proximal_mu=1), 0, 1, 6),
            "mu",
        ),
        (stock.QFedAvg(client_learning_rate=0.1), "each client's loss"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_needs_the_clients_is_refused_before_training(small, strategy, named):
    with pytest.raises(fp.ConfigError, match=named):
        small(strategy=strategy, sources=6)


def test_a_user_s_own_key_is_refused_before_the_first_step(small):
    class Decaying(stock.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            config["lr"] = 0.1 / server_round
            return super().configure_train(server_round, arrays, config, grid)

    with pytest.raises(ClientError, match=r"in round 1 .* sends its clients 'lr'"):
        run(small, strategy=Decaying)


def test_it_is_shown_the_model_by_its_names(small):
    seen, module = [], nn.Sequential(nn.Linear(12, 3), nn.Tanh(), nn.Linear(3, 1)).double()

    class Reader(stock.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            seen.append(arrays.to_torch_state_dict())
            return super().configure_train(server_round, arrays, config, grid)

    keys = {"model": module, "ridge": 0.1}
    run(small, strategy=Reader, **keys)
    torch.testing.assert_close(seen[0], module.state_dict())
    torch.testing.assert_close(seen[3], run(small, strategy="mean", rounds=3, **keys).state_dict())


def test_server_side_clipping_clips_the_clients_models(small):
    clipping = stock.DifferentialPrivacyServerSideFixedClipping(
        stock.FedAvg(), clipping_norm=0.01, **PRIVACY
    )
    theirs = run(small, strategy=clipping, optimizer={"lr": 0.1})
    ours = run(small, strategy="clipmean(radius=0.1)", optimizer={"lr": 0.1})
    torch.testing.assert_close(theirs.parameters, ours.parameters)


def test_momentum_follows_a_model_that_the_server_moves_too(small):
    schedule = {"lr": 0.1, "schedule": "cosine"}
    theirs = run(small, strategy=stock.FedAvgM(server_momentum=0.5), optimizer=schedule)
    ours = run(small, strategy="mean", optimizer=schedule | {"momentum": 0.5})
    torch.testing.assert_close(theirs.parameters, ours.parameters)


def test_sampling_and_noise_follow_the_seed(small):
    def noisy(seed):
        np.random.seed(None)
        half = stock.FedAvg(fraction_train=0.5)
        strategy = stock.DifferentialPrivacyServerSideFixedClipping(half, 1.0, 1.0, 3)
        return run(small, strategy=strategy, seed=seed).parameters

    assert torch.equal(noisy(0), noisy(0))
    assert not torch.equal(noisy(0), noisy(1))


def test_a_strategy_that_gives_no_model_has_not_converged(small):
    result = run(small, strategy=stock.FedAvg(fraction_train=0.0))
    assert (result.status, result.rounds) == ("unconverged", 4)
