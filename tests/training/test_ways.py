"""Sources that train together or side by side end where they do in turn."""

import threading

import numpy as np
import pytest
import torch
from torch import nn

import fedpoison as fp
from fedpoison.data import Arrays
from fedpoison.errors import ClientError
from fedpoison.training import threads
from fedpoison.training.descent import Descent
from fedpoison.training.optimizer import _ELEMENTWISE
from fedpoison.training.updates import UpdateTrainer
from tests.models import test_per_datum as per_datum
from tests.training import plain


class Centred(nn.Module):
    """Each datum's scores depend on its whole batch, so padding would show."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(5, 7), nn.Linear(7, 3)
        self.scale = nn.Parameter(torch.tensor(1.5))

    def forward(self, inputs):
        hidden = self.first(inputs).tanh()
        return self.scale * self.second(hidden - hidden.mean(0) / 2)


def spare():
    module = Centred()
    module.unused = nn.Linear(2, 2)
    return module


@pytest.fixture
def cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def ways_and_gap(experiment, monkeypatch, device="cpu"):
    ways = set()
    for module, name in ((Descent, "together"), (threads, "side_by_side")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, n=name, f=real: (ways.add(n), f(*a))[1])
    found = fp.run(experiment, device=device).state_dict()
    monkeypatch.setattr(UpdateTrainer, "_at_once", lambda *_: 1)
    monkeypatch.setattr(UpdateTrainer, "_workers", lambda *_: 1)
    return ways, plain.gap(found, fp.run(experiment, device=device).state_dict())


@pytest.mark.parametrize(
    "model", ["mlp(width=7, depth=2)", Centred, "random-features(dim=9)"], ids=str
)
@pytest.mark.parametrize("name", plain.RECIPES)
def test_small_models_train_together(name, model, monkeypatch, device):
    experiment = plain.experiment(plain.RECIPES[name], model=model)
    ways, gap = ways_and_gap(experiment, monkeypatch, device)
    assert (ways, gap <= 1e-12) == ({"together"}, True)


@pytest.mark.parametrize("name", sorted(_ELEMENTWISE))
def test_one_elementwise_optimizer_serves_them_all(name, monkeypatch):
    experiment = plain.experiment({"epochs": 2, "optimizer": name}, model="mlp(width=4)", rounds=2)
    ways, gap = ways_and_gap(experiment, monkeypatch)
    assert (ways, gap <= 1e-10) == ({"together"}, True)


@pytest.mark.parametrize(
    "changes",
    [{}, {"model": spare}, {"model": Centred, "recipe": {"steps": 2, "optimizer": "adafactor"}}],
    ids=["batch norm", "an unused layer", "adafactor"],
)
def test_others_train_side_by_side(changes, monkeypatch, cores):
    experiment = plain.experiment(**{"recipe": plain.RECIPES["momentum"]} | changes)
    ways, gap = ways_and_gap(experiment, monkeypatch)
    assert (ways, gap <= 1e-12) == ({"side_by_side"}, True)
    assert torch.get_num_threads() == 2


def test_dropout_takes_turns(monkeypatch, cores):
    module = nn.Sequential(nn.Linear(5, 7), nn.Dropout(), nn.Linear(7, 3))
    assert ways_and_gap(plain.experiment({}, model=module), monkeypatch) == (set(), 0)


def test_side_by_side_gives_the_same_bits_each_time_and_leaves_no_thread(cores):
    images = np.random.default_rng(0).random((90, 1, 16, 16), np.float32)
    data, running = Arrays(inputs=images, labels=np.arange(90) % 3), threading.active_count()
    e = fp.Experiment(data=data, model="cnn(width=8)", sources=6, batch=5, local={}, rounds=2)
    assert torch.equal(fp.run(e).parameters, fp.run(e).parameters)
    assert threading.active_count() == running


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.scores = nn.Conv2d(2, 4, 3), nn.Linear(16, 3)

    def forward(self, images):
        return self.scores(self.convolution(images).view(len(images), -1))


@pytest.mark.parametrize(
    "model", [Viewing, lambda: nn.Sequential(nn.Conv2d(2, 3, 4), nn.Flatten())]
)
def test_the_memory_order_of_channels_changes_nothing(model):
    images = np.random.default_rng(0).random((60, 2, 4, 4), np.float32)
    data = Arrays(inputs=images, labels=np.arange(60) % 3)
    e = fp.Experiment(data=data, model=model, sources=4, batch=5, local={}, rounds=2)
    wide = fp.run(e.replace(dtype="float64")).parameters  # which keeps the channels first
    torch.testing.assert_close(fp.run(e).parameters.double(), wide, rtol=0, atol=1e-6)


def test_a_failure_on_another_core_reaches_the_caller(cores):
    class Failing(nn.BatchNorm1d):
        def forward(self, inputs):
            if self.training and inputs.any():
                raise ArithmeticError("no such luck")
            return super().forward(inputs)

    module = nn.Sequential(Failing(5), nn.Linear(5, 3))
    with pytest.raises((ArithmeticError, ClientError), match="no such luck"):
        fp.run(plain.experiment({}, model=module))
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize("name", per_datum.MODULES)
def test_no_module_misleads_the_faster_ways(name, monkeypatch, cores):
    kind, make, _ = per_datum.MODULES[name]
    rng = np.random.default_rng(0)
    inputs = (
        rng.integers(0, 6, (50, 5)) if kind == per_datum.TOKENS else rng.normal(size=(50, *kind))
    )
    data = Arrays(inputs=inputs, labels=np.arange(50) % 3)
    local = {"optimizer": plain.MOMENTUM}
    e = fp.Experiment(data=data, model=make(), sources=3, batch=4, local=local, rounds=2)
    assert ways_and_gap(e.replace(dtype="float64"), monkeypatch)[1] <= 1e-10


def test_a_loss_that_mixes_its_batch_sees_one_source_at_a_time(monkeypatch):
    weights = torch.tensor([1.0, 5.0, 0.2], dtype=torch.float64)

    def loss(scores, labels):
        each = nn.functional.cross_entropy(scores, labels, weights.to(scores), reduction="none")
        return each / weights[labels].mean()

    experiment = plain.experiment({}, model="mlp(width=4)", loss=loss)
    assert ways_and_gap(experiment, monkeypatch)[1] <= 1e-12


def test_a_module_that_overwrites_its_inputs_leaves_the_data_alone():
    def run(halved):
        torch.manual_seed(0)
        module = per_datum.Custom(lambda m, x: m.a(halved(x)), a=nn.Linear(5, 3))
        return fp.run(plain.experiment(None, model=module, batch=None))

    in_place, apart = run(lambda x: x.div_(2)), run(lambda x: x / 2)
    assert torch.equal(in_place.parameters, apart.parameters)
    assert in_place.metrics == apart.metrics


def test_local_steps_spare_every_source_s_padding_row():
    data = Arrays(inputs=np.arange(200).reshape(50, 4) % 3, labels=np.arange(50) % 3)
    module = nn.Sequential(nn.Embedding(3, 2, padding_idx=0), nn.Flatten(), nn.Linear(8, 3))
    result = fp.run(fp.Experiment(data=data, model=module, sources=4, local_steps=3, rounds=2))
    assert not result.state_dict()["0.weight"][0].any()
