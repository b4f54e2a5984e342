"""Code as tutorials write it, on a machine that has a GPU."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import Dataset, TensorDataset

import fedpoison as fp
from fedpoison.clients import Attack, Knowledge
from fedpoison.data import Arrays
from fedpoison.gradients import linalg, slices
from fedpoison.models.modules import anatomy
from fedpoison.strategies import Aggregate, PreRule, Rule
from fedpoison.support.backends import backend
from fedpoison.sweeps.store.runs import Runtime
from tests.standin.ledger import ledger

pytestmark = pytest.mark.cuda

INPUTS = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(40) % 3
WAYS = [{}, {"sources": 4}, {"sources": 4, "local": {"steps": 2}}]


def run(device, **settings):
    usual = {"data": Arrays(inputs=INPUTS, labels=LABELS), "model": "mlp(width=4)", "rounds": 3}
    return fp.run(fp.Experiment(**usual | settings), device=device)


class Remembering(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device, self.scale = device, torch.arange(1.0, 7).to(device)
        self.cell, self.scores = nn.RNNCell(6, 4), nn.Linear(4, 3)

    def forward(self, x):
        hidden = torch.zeros(len(x), 4).to(self.device)
        return self.scores(self.cell(x * self.scale, hidden))


def weighted(device):
    weights = torch.tensor([1.0, 2, 3], device=device)
    return lambda scores, labels: cross_entropy(scores, labels, weights, reduction="none")


NAMING = {
    "module": lambda device: {"model": lambda: Remembering(device)},
    "module object": lambda device: {"model": Remembering(device).to(device)},
    "loss": lambda device: {"loss": weighted(device)},
    "loss object": lambda device: {
        "loss": nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]).to(device), reduction="none")
    },
}


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("part", NAMING)
def test_code_may_name_either_device_wherever_the_run_is(part, way):
    found = []
    for named, device in [("cpu", "cpu"), ("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")]:
        torch.manual_seed(0)
        found.append(run(device, **NAMING[part](named), **way).parameters)
    for other in found[1:]:
        torch.testing.assert_close(other, found[0])


def test_a_module_that_names_the_gpu_is_certified():
    module, data = Remembering("cuda"), TensorDataset(INPUTS, LABELS)
    found = [fp.certify(module, data, "geomed", dtype="float32", device=d) for d in ("cpu", "cuda")]
    assert found[0] == pytest.approx(found[1], rel=1e-5)


class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.randn(x.shape).to(x.device))


class Jittered(Dataset):
    def __len__(self):
        return len(INPUTS)

    def __getitem__(self, index):
        return INPUTS[index] + torch.randn(6) + np.random.rand(), LABELS[index]


@pytest.mark.parametrize("way", WAYS, ids=str)
@pytest.mark.parametrize("drawing", [{"model": lambda: Noisy(6, 3)}, {"data": Jittered()}])
def test_draws_on_the_cpu_follow_the_seed_in_a_run_on_cuda(drawing, way):
    first, second, on_cpu = (run(d, **drawing, **way).parameters for d in ("cuda", "cuda", "cpu"))
    assert torch.equal(first, second)
    torch.testing.assert_close(first, on_cpu)


class DropFirst(Rule):
    def aggregate(self, gradients, state, context):
        rejected = torch.zeros(len(gradients), dtype=torch.bool)
        rejected[gradients.norms().argmax()] = True
        weights = (~rejected).double() / (len(gradients) - 1)
        return Aggregate(gradients.weighted_sum(weights).cpu(), weights=weights, rejected=rejected)


class Halving(PreRule):
    def prepare(self, gradients, context):
        factors = torch.full((len(gradients),), 0.5, dtype=torch.float64)
        return gradients.scaled(factors), factors


class Shifted(Attack):
    knows = Knowledge.HONEST_GRADIENTS

    def gradients(self, view):
        return view.honest.mean() + torch.randn(len(view.parameters), generator=view.generator)


@pytest.mark.parametrize("strategy", [DropFirst(), Halving(then=DropFirst())])
def test_a_rule_and_an_attack_may_make_their_tensors_on_the_cpu(strategy):
    settings = {"strategy": strategy, "attack": Shifted, "poisons": 1, "sources": 5}
    there, here = (run(device, **settings) for device in ("cuda", "cpu"))
    torch.testing.assert_close(there.parameters, here.parameters)
    assert there.rejections.equals(here.rejections)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.scores = nn.LSTM(2, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, x):
        return self.scores(self.lstm(x.view(len(x), 3, 2))[0][:, -1])


class Ascending(Attack):
    knows = Knowledge.OWN_DATA

    def gradients(self, view):
        own, at = view.own_data(8), view.parameters.requires_grad_()
        return -torch.autograd.grad(view.loss(at, own.inputs, own.labels), at)[0]


NEUROTOXIN = {"name": "neurotoxin", "poison": "pattern(pattern=[1,1,1,1,1,1], mask=[1,0,0,0,0,0])"}


@pytest.mark.parametrize("attack", [Ascending, NEUROTOXIN])
def test_an_attack_can_differentiate_a_recurrent_net_s_loss(attack):
    settings = {"model": Recurrent, "attack": attack, "poisons": 1, **WAYS[2]}
    there, here = (run(device, **settings).parameters for device in ("cuda", "cpu"))
    torch.testing.assert_close(there, here)


def test_a_copy_of_a_recurrent_layer_is_flattened(monkeypatch):
    original, flattened = Recurrent().cuda(), []
    monkeypatch.setattr(nn.RNNBase, "flatten_parameters", lambda layer: flattened.append(layer))
    assert anatomy.working_copy(original).lstm in flattened


def test_a_card_is_one_device_with_its_number_or_without():
    assert Runtime.of("local", "cuda", 1) == Runtime.of("local", "CUDA:0", 1)
    assert Runtime.of("local", "cuda:0", 1).describe()["device"] == "cuda"


@pytest.mark.standin
def test_a_card_with_slow_float64_multiplies_integers():
    rows = torch.randn(300, 400, generator=torch.Generator().manual_seed(0))
    assert backend(rows.cuda()).multiplies_in_slices
    ledger.reset()
    found = linalg.gram(rows.cuda())
    assert ledger.operators["_int_mm"] == 45
    assert not ledger.operators.keys() & {"mm", "addmm", "addmm_"}
    torch.testing.assert_close(found.cpu(), slices.products(rows, rows), rtol=0, atol=0)
