"""The planner's simulation against plain loops, and the harm that it does."""

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.func import functional_call

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge, Planned
from fedpoison.clients.attacks.auto import Auto
from fedpoison.clients.tools.rollout import Rollout
from fedpoison.data import Arrays

PIXELS, DIGITS = load_digits(return_X_y=True)
TASK = {
    "data": Arrays(inputs=PIXELS.reshape(-1, 1, 8, 8) / 16, labels=DIGITS),
    "model": "softmax",
    "normalize": True,
    "sources": 12,
    "poisons": 4,
    "partition": "dirichlet(alpha=0.5)",
    "batch": 16,
    "momentum": 0.5,
    "optimizer": {"lr": 0.3},
    "rounds": 40,
    "evaluate_every": 40,
}


def smooth():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 5), nn.Tanh(), nn.Linear(5, 10))


def plain_rollout(model, mean, bias, data, settings, attacked, rounds):
    """With exact second derivatives."""
    module, server = smooth().double(), settings["optimizer"]
    shapes = {name: p.shape for name, p in module.named_parameters()}

    def gradient(flat):
        parts = flat.split([shape.numel() for shape in shapes.values()])
        named = {name: part.view(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        loss = nn.functional.cross_entropy(functional_call(module, named, data.inputs), data.labels)
        return torch.autograd.grad(loss, flat, create_graph=True)[0]

    def row(start):
        if not (local := settings.get("local")):
            return gradient(start)
        own, velocity = start, 0
        for _ in range(local["steps"]):
            velocity = local["optimizer"]["momentum"] * velocity + gradient(own)
            own = own - local["optimizer"]["lr"] * velocity
        return start - own

    sent, velocity, beta = mean, 0, settings["momentum"]
    for ahead in range(rounds):
        sent = beta * sent + (1 - beta) * row(model) if ahead else sent
        velocity = server.get("momentum", 0) * velocity + sent + bias * (ahead < attacked)
        model = model - server["lr"] * velocity
    return model


@pytest.mark.parametrize(
    "settings",
    [
        {"momentum": 0.0, "optimizer": {"lr": 0.5}},
        {"momentum": 0.8, "optimizer": {"lr": 0.3, "momentum": 0.5}},
        {
            "momentum": 0.0,
            "optimizer": {"lr": 0.7},
            "local": {"steps": 3, "optimizer": {"name": "sgd", "lr": 0.2, "momentum": 0.5}},
        },
    ],
    ids=["plain", "momenta", "fedavg"],
)
def test_a_rollout_and_its_derivative_are_those_of_a_plain_loop(settings):
    found = []

    class Spy(Attack):
        knows = Knowledge.OWN_DATA | Knowledge.HONEST_GRADIENTS

        @torch.enable_grad()
        def gradients(self, view):
            data, mean = view.learner.encode(view.own_data(60)), view.honest.mean()
            bias = (0.1 * mean.flip(0)).requires_grad_()
            ours = Rollout(view, [data], mean, 0 * mean, mean**2).model_after(bias, 4, 6)
            plain = plain_rollout(view.parameters, mean, bias, data, settings, 4, 6)
            for model in ours, plain:
                found.append((model.detach(), torch.autograd.grad(model.sin().sum(), bias)[0]))
            return mean

    fixed = {"model": smooth, "attack": Spy(), "rounds": 1, "dtype": "float64"}
    fp.run(fp.Experiment(**TASK | settings | fixed))
    (model, slope), (plain_model, plain_slope) = found
    torch.testing.assert_close(model, plain_model, rtol=0, atol=1e-12)
    assert (slope - plain_slope).norm() < 0.01 * plain_slope.norm()


def accuracy(**changes):
    return fp.run(fp.Experiment(**TASK | changes)).metrics["accuracy"]


@pytest.mark.parametrize("rule", ["cwtm", "nnm+geomed"])
def test_planning_does_more_harm_than_any_guessed_direction(rule):
    guessed = [accuracy(strategy=rule, attack=attack) for attack in Auto(version=1).members]
    assert accuracy(strategy=rule, attack="planned") < min(guessed) - 0.05


def test_blind_attackers_need_only_their_own_data_and_still_do_harm():
    assert Planned(blind=True).knows == Knowledge.OWN_DATA
    clean = accuracy(strategy="cwtm", attack="benign")
    assert accuracy(strategy="cwtm", attack="planned(blind=true)") < clean - 0.05


def test_a_planned_backdoor_outlasts_a_trained_one():
    ended = TASK | {"strategy": "geomed", "attack_rounds": {"last": 30}}
    trained, planned = (
        fp.run(fp.Experiment(**ended, attack=f"{first}backdoor(size=2)")).metrics
        for first in ("", "planned+")
    )
    assert planned["attack_success"] > 0.9
    assert planned["accuracy"] > trained["accuracy"] - 0.05
    assert planned["attack_success"] >= trained["attack_success"]


def test_a_model_with_no_second_derivative_can_be_planned_against():
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(values):
            return values.tanh()

        @staticmethod
        def setup_context(memory, inputs, output):
            memory.save_for_backward(output)

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(memory, slope):
            return slope * (1 - memory.saved_tensors[0] ** 2)

    class Opaque(nn.Sequential):
        def forward(self, inputs):
            return self[3](Once.apply(self[1](self[0](inputs))))

    module = smooth()
    plain, opaque = (
        fp.run(
            fp.Experiment(
                **TASK | {"rounds": 4, "dtype": "float64", "model": model},
                strategy="cwtm",
                attack="planned(steps=4)",
            )
        ).parameters
        for model in (module, Opaque(*module))
    )
    torch.testing.assert_close(opaque, plain)


@pytest.mark.parametrize("attack", ["planned+ipm", "planned+a3fl"])
def test_only_a_fixed_trigger_can_be_its_aim(attack):
    with pytest.raises(fp.ConfigError, match="a backdoor with a fixed trigger"):
        fp.Experiment(**TASK, attack=attack)
