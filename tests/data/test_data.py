import socket

import numpy as np
import pytest
import torch
from scipy.integrate import quad
from scipy.stats import norm

import fedpoison as fp
from fedpoison.data import MNIST, Arrays, Data, LinearData, LogisticData
from fedpoison.data.batches import Batches
from fedpoison.rounds.federation import Federation


def error(data, weights):
    return float(data.error_of(len(weights), torch.device("cpu"))(weights))


def test_untrained_errors_are_the_closed_forms():
    harmonic = sum(1 / j for j in range(1, 5001))
    assert error(LinearData(dim=5000, noise=0.5), torch.zeros(3)) == pytest.approx(harmonic + 0.25)
    assert error(LogisticData(), torch.zeros(3)) == pytest.approx(np.log(2), rel=1e-12)


@pytest.mark.parametrize("scale", [0.3, 3, 300])
@pytest.mark.parametrize("kind", [LinearData, LogisticData])
@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_exact_error_is_the_mean_over_fresh_data(kind, noise, scale):
    data = kind(size=400_000, dim=5, noise=noise)
    samples, weights = data.load(0).train, scale * torch.tensor([1.0, -0.5, 0.7]).double()
    scores, labels = samples.inputs[:, :3].double() @ weights, samples.labels
    if kind is LinearData:
        losses = (scores - labels) ** 2
    else:
        losses = torch.nn.functional.softplus(scores) - labels * scores
    assert abs(error(data, weights) - losses.mean()) < 4 * losses.std() / len(losses) ** 0.5


@pytest.mark.parametrize("weight", [0.01, 1, -7, 500])
def test_the_logistic_error_equals_adaptive_quadrature(weight):
    def loss(x):
        return (np.logaddexp(0, weight * x) - weight * x / (1 + np.exp(-x))) * norm.pdf(x)

    expected = quad(loss, -12, 12, points=[-0.1, 0, 0.1], epsabs=1e-13, limit=200)[0]
    weights = torch.tensor([weight], dtype=torch.float64)
    assert error(LogisticData(dim=1), weights) == pytest.approx(expected, rel=1e-9)


def test_seeds_give_different_data_and_one_seed_the_same():
    first, other, again = (LinearData(size=9, dim=4).load(seed).train for seed in (0, 1, 0))
    assert torch.equal(first.inputs, again.inputs)
    assert not torch.equal(first.inputs, other.inputs)


def test_an_epoch_uses_each_datum_once_and_epochs_differ():
    batches = Batches(12, 4, seed=0)
    first, second = ([batches.at(start + step) for step in range(3)] for start in (1, 4))
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(12))
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(Batches(12, 4, seed=0).at(5), second[1])


def test_images_are_whole_and_scaled(images):
    dataset = Data.resolve(images).load(0)
    assert dataset.train.inputs.shape == (60_000, 784)
    assert len(dataset.test) == 10_000
    assert (dataset.train.inputs.min(), dataset.train.inputs.max()) == (0, 1)
    assert dataset.test.labels.unique().tolist() == list(range(10))


def test_missing_images_while_offline_name_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDPOISON_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        mirror = f"http://127.0.0.1:{refusing.getsockname()[1]}/"
        monkeypatch.setattr("torchvision.datasets.MNIST.mirrors", [mirror])
        with pytest.raises(fp.ConfigError, match=f"{tmp_path.name}.*FEDPOISON_DATA"):
            MNIST().prepare()


def test_a_run_with_batches_copies_none_of_a_user_s_array():
    inputs = np.random.default_rng(0).random((500, 6), np.float32)
    data = Arrays(inputs=inputs, labels=np.arange(500) % 3)
    federation = Federation(
        fp.Experiment(data=data, model="mlp", sources=5, batch=4).setup, torch.device("cpu")
    )
    own, kept = federation.honest().data, inputs.copy()
    batch = own.at(1, None).samples
    assert np.shares_memory(own._samples._pool.matrix.numpy(), inputs)
    assert "features" not in vars(own._samples)
    places = [np.flatnonzero((inputs == row).all(1))[0] for row in batch.inputs.numpy()]
    assert batch.labels.tolist() == [place % 3 for place in places]
    batch.inputs.zero_()
    np.testing.assert_array_equal(inputs, kept)
