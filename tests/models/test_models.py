import numpy as np
import pytest
import torch
from torch.nn import functional

from fedpoison.data import MNIST, LinearData, LogisticData, Samples
from fedpoison.models import LinearRegression, LogisticRegression, RandomFeatures

CPU = torch.device("cpu")
LOSSES = {
    "linear": lambda scores, y: (scores[0] - y) ** 2 / 2,
    "logistic": lambda scores, y: -torch.log(scores[0].sigmoid() if y else 1 - scores[0].sigmoid()),
    "random-features": lambda scores, y: -functional.log_softmax(scores, 0)[y],
}


def setting(name):
    generator = torch.Generator().manual_seed(0)
    if name == "random-features":
        data, model = MNIST(), RandomFeatures(dim=6)
        raw = Samples(torch.rand(12, 784, generator=generator) / 9, torch.arange(12) % 10)
    else:
        data = (LinearData if name == "linear" else LogisticData)(size=12, dim=9)
        model = (LinearRegression if name == "linear" else LogisticRegression)(dim=6)
        raw = data.load(0).train
    learner = model.build(data, 0, torch.float64, CPU)
    parameters = torch.randn(learner.dim, generator=generator, dtype=torch.float64)
    return learner, learner.encode(raw), parameters


def losses(name, parameters, samples):
    pairs = zip(samples.inputs, samples.labels, strict=True)
    return torch.stack([LOSSES[name](parameters.view(-1, 6) @ x, y) for x, y in pairs])


@pytest.mark.parametrize("name", LOSSES)
def test_closed_forms_equal_autograd(name):
    learner, samples, parameters = setting(name)
    expected = torch.autograd.functional.jacobian(lambda p: losses(name, p, samples), parameters)
    torch.testing.assert_close(
        learner.gradients(parameters, samples).dense(), expected, rtol=1e-11, atol=1e-14
    )
    for sizes in ([4, 4, 4], [1, 9, 2]):
        means = torch.stack([rows.mean(0) for rows in expected.split(sizes)])
        torch.testing.assert_close(
            learner.mean_gradients(parameters, samples, sizes), means, rtol=1e-11, atol=1e-14
        )
    loss = float(losses(name, parameters, samples).mean())
    assert learner.predict(parameters, samples).losses.mean() == pytest.approx(loss)


def test_a_linear_model_reads_the_first_features_without_a_copy():
    data = LinearData(size=12, dim=9)
    raw = data.load(0).train
    encoded = LinearRegression(dim=6).build(data, 0, torch.float32, CPU).encode(raw)
    assert torch.equal(encoded.inputs, raw.inputs[:, :6])
    assert encoded.features.columns.data_ptr() == raw.inputs.data_ptr()


def test_random_features_are_nested_sigmoids_of_standard_normal_weights():
    small, large = (
        RandomFeatures(dim=dim).features(torch.eye(784), 0, torch.float64, CPU) for dim in (7, 100)
    )
    torch.testing.assert_close(small, large[:, :7])
    np.testing.assert_allclose([large.logit().mean(), large.logit().std()], [0, 1], atol=0.02)
