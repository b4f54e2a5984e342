"""Any torch module and any torch Dataset."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector
from torch.utils.data import TensorDataset

import fedpoison as fp
from fedpoison.data import Arrays, images
from fedpoison.rounds.federation import Federation
from fedpoison.support.streams import seeded
from tests.spies import honest_reply

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)
PICTURES = Arrays(inputs=RNG.random((60, 2, 16, 16)), labels=np.arange(60) % 3)


class Recurrent(nn.Module):
    def __init__(self, width=3):
        super().__init__()
        self.cell, self.unused = nn.LSTM(16, width, batch_first=True), nn.Linear(2, 2)

    def forward(self, x):
        return self.cell(x.flatten(1, 2))[0][:, -1]


def with_dropout():
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(512, 3))


def with_batch_norm():
    return nn.Sequential(nn.Flatten(), nn.Linear(512, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))


def experiment(model, **changes):
    return fp.Experiment(**{"data": PICTURES, "model": model, "dtype": "float64", **changes})


@pytest.mark.parametrize(
    "sizes", [[1, 1, 1], [4, 4], [3, 5]], ids=lambda value: str(value).partition(" at 0x")[0]
)
@pytest.mark.parametrize(
    "model",
    ["mlp", "cnn", "resnet-18", Recurrent, with_batch_norm],
    ids=lambda value: str(value).partition(" at 0x")[0],
)
@pytest.mark.long
def test_gradients_equal_autograd_s_on_a_plain_module(model, sizes):
    if model is with_batch_norm and 1 in sizes:
        sizes = [2, 2, 2]
    made = experiment(model).model
    learner = made.build(PICTURES, 0, torch.float64, CPU)
    with seeded(0, "model"):
        module = made.module(PICTURES).double()
    samples = learner.encode(PICTURES.load(0).train.part(0, sum(sizes)))
    parameters = learner.initial_parameters()
    assert torch.equal(parameters, parameters_to_vector(module.parameters()))

    rows = learner.mean_gradients(parameters, samples, sizes)
    for row, x, y in zip(
        rows, samples.inputs.split(sizes), samples.labels.split(sizes), strict=True
    ):
        loss = cross_entropy(module(x.view(-1, 2, 16, 16)), y)
        parts = torch.autograd.grad(loss, [*module.parameters()], materialize_grads=True)
        torch.testing.assert_close(row, parameters_to_vector(p.contiguous() for p in parts))


def test_batch_norm_s_buffers_are_out_of_the_attackers_reach():
    poisoned = experiment(with_batch_norm, sources=4, attack="gradient-ascent", poisons=1, rounds=3)
    result, learner = fp.run(poisoned), Federation(poisoned.setup, CPU).learner
    assert len(result.parameters) == sum(p.numel() for p in with_batch_norm().parameters())
    test = learner.encode(PICTURES.load(0).test)
    losses = learner.predict(result.parameters, test).losses
    assert losses.mean() == pytest.approx(result.metrics["loss"])
    assert (learner._norms[0].running_var >= 0).all()


def test_dropout_is_seeded_changes_each_round_and_ignores_the_cohorts():
    def rows(round, cohorts):
        federation = Federation(experiment(with_dropout, sources=4).setup, CPU)
        start = federation.learner.initial_parameters()
        replies = [honest_reply(federation, start, round, i, cohorts) for i in range(cohorts)]
        return torch.cat([reply.rows.dense() for reply in replies])

    before = torch.get_rng_state()
    assert torch.equal(rows(1, 1), rows(1, 2))
    assert not torch.equal(rows(1, 1), rows(2, 1))
    assert torch.equal(before, torch.get_rng_state())


def test_local_steps_with_the_mean_are_fedavg():
    module = nn.Sequential(nn.Flatten(), nn.Linear(512, 3)).double()
    first = parameters_to_vector(module.parameters()).detach()
    run = experiment(module, sources=4, local_steps=3, rounds=1, optimizer={"lr": 0.01})
    federation, trained = Federation(run.setup, CPU), []
    held = federation.roster.honest_data(range(4), federation.learner).at(1, None).samples
    result = fp.run(run)
    assert torch.equal(parameters_to_vector(module.parameters()), first)
    for x, y in zip(held.inputs.split(12), held.labels.split(12), strict=True):
        nn.utils.vector_to_parameters(first.clone(), module.parameters())
        optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
        for _ in range(3):
            optimizer.zero_grad()
            cross_entropy(module(x), y).backward()
            optimizer.step()
        trained.append(parameters_to_vector(module.parameters()).detach())
    torch.testing.assert_close(result.parameters, torch.stack(trained).mean(0))


def test_a_torch_dataset_is_learnt():
    x = torch.randn(400, 5, generator=torch.Generator().manual_seed(0))
    train, test = (TensorDataset(part, part[:, :3].argmax(1)) for part in x.split(300))
    for data, count in (((train, test), 300), (train, 240), (lambda: train, 240)):
        run = fp.Experiment(data=data, model="mlp", sources=5, rounds=100, optimizer={"lr": 0.5})
        assert run.data.count == count
        assert fp.run(run).metrics["accuracy"] > 0.9


def test_cifar_10_has_its_channels_first(monkeypatch, tmp_path):
    class Split:
        data, targets = RNG.integers(0, 256, (6, 32, 32, 3), np.uint8), [0, 1, 2, 3, 4, 9]

    monkeypatch.setenv("FEDPOISON_DATA", str(tmp_path))
    monkeypatch.setattr(images, "_open", lambda *_, **__: Split)
    run = fp.Experiment(data={"name": "CIFAR-10", "size": 6}, model="cnn", sources=2, rounds=1)
    green = run.data.load(0).train.inputs.view(6, 3, 32, 32)[:, 1]
    np.testing.assert_allclose(green, Split.data[..., 1] / 255, rtol=1e-6)
    assert np.isfinite(fp.run(run).metrics["loss"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"name": Recurrent, "width": 2}}, "2 scores"),
        ({"model": {"name": Recurrent, "widht": 7}}, "unexpected keyword argument 'widht'"),
        ({"model": nn.Flatten()}, "no parameter to train"),
        ({"model": "cnn", "data": "linear"}, "needs images"),
        ({"model": "mlp", "data": lambda: [1, 2]}, "not a Dataset"),
    ],
)
def test_a_misfit_is_named_before_training(changes, message):
    with pytest.raises(fp.ConfigError, match=message):
        experiment(**changes)


def test_batch_norm_s_statistics_do_not_come_from_validation_data():
    run = experiment(with_batch_norm, sources=4, validation=20)
    held_out = PICTURES.load(0).train.inputs[-20:]
    used = Federation(run.setup, CPU).learner._calibration
    assert len(used) == 28
    assert not torch.isin(used, held_out).any()
