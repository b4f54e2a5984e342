"""A user's own class as the local optimizer."""

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

import fedpoison as fp
from tests.models.brought import X, Y, arrays, mlp
from tests.spies import ENGINES, by_calls, by_messages


class Signs(torch.optim.Optimizer):
    def __init__(self, params, lr=0.01, noise=0.0):
        super().__init__(params, {"lr": lr, "noise": noise})

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                p.data -= group["lr"] * p.grad.sign() + group["noise"] * torch.randn_like(p)


class Sharp(torch.optim.SGD):
    """As SAM: it steps by the gradient a little way uphill."""

    def step(self, closure=None):
        moves = [(p, 0.1 * p.grad) for p in self.param_groups[0]["params"]]
        for p, move in moves:
            p.data += move
        closure()
        for p, move in moves:
            p.data -= move
        super().step()


class Renamed(torch.optim.Adam):
    pass


def experiment(optimizer, model="mlp(width=4)", **keys):
    local = {"steps": 3, "optimizer": optimizer}
    return fp.Experiment(
        data=arrays(X, Y),
        model=model,
        local=local,
        dtype="float64",
        **{"sources": 1, "rounds": 1} | keys,
    )


@ENGINES
@pytest.mark.parametrize("kind", [Signs, Sharp, Renamed])
def test_it_steps_as_in_the_user_s_own_loop(kind, play):
    model = mlp().double()
    found = play(experiment({"name": kind, "lr": 0.05}, model)).parameters
    optimizer = kind(model.parameters(), lr=0.05)

    def closure():
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(X), Y).backward()

    for _ in range(3):
        closure()
        optimizer.step(closure) if kind is Sharp else optimizer.step()
    torch.testing.assert_close(found, parameters_to_vector(model.parameters()), rtol=0, atol=1e-12)


def test_its_random_numbers_follow_the_seed_on_both_engines():
    run = experiment(
        {"name": Signs, "noise": 0.1}, sources=4, rounds=2, attack="label-flip", poisons=1
    )
    torch.testing.assert_close(by_calls(run).parameters, by_messages(run).parameters)


def test_it_is_named_in_a_file_and_its_code_is_part_of_the_run_s_key():
    described = experiment(f"{__file__}:Signs").describe()["local"]["optimizer"]
    assert (described["name"], described["lr"]) == ("Signs", 0.01)
    assert described["code"] != experiment(Sharp).describe()["local"]["optimizer"]["code"]


def test_the_server_s_is_one_of_pytorch_s():
    with pytest.raises(fp.ConfigError, match=r"is for `local\.optimizer`"):
        fp.Experiment(data=arrays(X, Y), model="mlp", optimizer=Signs)
