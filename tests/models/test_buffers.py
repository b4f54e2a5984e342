"""Buffers that a forward pass must keep up to date, and the privacy that they may void."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.data import Arrays
from fedpoison.training import Send

X = 2 + torch.randn(120, 6, generator=torch.Generator().manual_seed(0))
DATA = Arrays(inputs=X, labels=X[:, :3].argmax(1), test_inputs=X, test_labels=X[:, :3].argmax(1))
LOCAL = {"sources": 3, "local": {"steps": 2, "optimizer": {"lr": 0.2}}}
FROZEN = LOCAL | {"buffers": "frozen"}
PRIVATE = {"sources": 3, "send": "clip+noise(sigma=0.01)"}


def run(*layers, **keys):
    torch.manual_seed(0)
    model = nn.Sequential(*(make() for make in layers), nn.Linear(6, 3))
    return fp.run(fp.Experiment(**{"data": DATA, "model": model, "rounds": 2, **keys}))


def spectral():
    return parametrizations.spectral_norm(nn.Linear(6, 6))


class Centre(nn.Module):
    """Subtracts the batch's mean in training, and a running mean in a test."""

    def __init__(self, *, always=False, persistent=True):
        super().__init__()
        self.always = always
        self.register_buffer("mean", torch.zeros(6), persistent=persistent)

    def forward(self, inputs):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * inputs.detach().mean(0)
        return inputs - (inputs.mean(0) if self.training and not self.always else self.mean)


class Counter(nn.Module):
    def __init__(self, *, warms_up=False):
        super().__init__()
        self.warms_up = warms_up
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, inputs):
        self.steps += self.training
        return inputs * (self.steps > 100) if self.warms_up else inputs


class Teacher(nn.Linear):
    """A test uses a running mean of its bias."""

    def __init__(self):
        super().__init__(6, 6)
        self.register_buffer("past", torch.zeros(6))

    def forward(self, inputs):
        if self.training:
            self.past.lerp_(self.bias.detach(), 0.1)
        return nn.functional.linear(inputs, self.weight, self.bias if self.training else self.past)


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("by", torch.ones(6))

    def forward(self, inputs):
        return inputs - self.by


@pytest.mark.parametrize("wrap", [parametrizations.spectral_norm, nn.utils.spectral_norm])
@pytest.mark.parametrize(
    "way",
    [{"batch": 4}, {"sources": 3}, {"sources": 2, "local_steps": 2}, LOCAL, FROZEN],
    ids=str,
)
def test_a_spectral_norm_is_one(wrap, way):
    result = run(lambda: wrap(nn.Linear(6, 6)), rounds=6, optimizer={"lr": 0.5}, **way)
    module = result.module()
    loss = nn.functional.cross_entropy(module(X), X[:, :3].argmax(1))
    assert torch.linalg.matrix_norm(module[0].weight, 2).item() == pytest.approx(1, abs=0.01)
    assert result.metrics["loss"] == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize("sources", [None, 3])
def test_its_gradients_are_those_of_the_exact_norm(sources):
    class Exact(nn.Module):
        def forward(self, weight):
            return weight / torch.linalg.matrix_norm(weight, 2)

    def exact():
        layer = spectral()  # for the same first weights
        layer.parametrizations.weight[0] = Exact()
        return layer

    keys = {"rounds": 8, "sources": sources, "batch": 20, "optimizer": {"lr": 0.5}}
    found, plain = (run(make, **keys) for make in (spectral, exact))
    torch.testing.assert_close(found.parameters, plain.parameters, atol=1e-3, rtol=0)


def test_a_parametrized_module_can_go_to_another_process():
    experiment = fp.Experiment(
        data=DATA, model=nn.Sequential(spectral(), nn.Linear(6, 3)), rounds=1
    )
    copy = pickle.loads(pickle.dumps(experiment))
    assert torch.equal(fp.run(copy).parameters, fp.run(experiment).parameters)


def test_running_statistics_are_calibrated():
    torch.testing.assert_close(
        run(Centre, sources=3).module()[0].mean, X.mean(0), atol=0.01, rtol=0
    )
    norm = nn.InstanceNorm1d(1, track_running_stats=True)
    result = run(lambda: nn.Sequential(nn.Unflatten(1, (1, 6)), norm, nn.Flatten()), sources=3)
    assert result.module()[0][1].running_mean.item() == pytest.approx(X.mean().item(), abs=0.01)


@pytest.mark.parametrize(
    ("layer", "way", "reason"),
    [
        (lambda: Centre(always=True), {}, "'0.mean'.*earlier steps"),
        (lambda: Counter(warms_up=True), {}, "'0.steps'.*earlier steps"),
        (Teacher, {}, "'0.past'.*earlier steps"),
        (lambda: Centre(persistent=False), LOCAL, "persistent=True"),
    ],
)
def test_a_buffer_that_would_be_stale_is_refused(layer, way, reason):
    with pytest.raises(fp.ConfigError, match=reason):
        run(layer, **way)
    run(layer, buffers="frozen", **way)


def test_a_buffer_that_nothing_reads_changes_nothing():
    torch.testing.assert_close(run(Counter).parameters, run().parameters)


@pytest.mark.parametrize(
    ("layer", "way", "private"),
    [
        (Centre, LOCAL, False),
        (Centre, {}, False),
        (Teacher, LOCAL, False),
        (Centre, FROZEN, True),
        (spectral, LOCAL, True),
        (Shift, LOCAL, True),
    ],
)
def test_there_is_no_epsilon_if_a_buffer_tells_of_the_data(layer, way, private):
    assert ("epsilon" in run(layer, **PRIVATE | way).metrics) == private


def test_there_is_none_if_attackers_read_the_honest_data():
    class Telling(Attack):
        knows = Knowledge.HONEST_DATA

        def gradients(self, view):
            return view.honest_at(view.parameters).row(0)

    assert "epsilon" not in run(attack=Telling(), poisons=1, **PRIVATE).metrics


def test_an_overflow_does_not_show_through_the_noise():
    clip = Send.resolve(PRIVATE["send"])
    assert clip.apply(torch.tensor([torch.inf, 1.0]), {}, torch.Generator()).norm() <= 1
