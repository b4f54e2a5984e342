"""A linear model's mean and clipped mean from one read, against their definitions in NumPy."""

import numpy as np
import pytest
import torch
from scipy.special import expit

import fedpoison as fp
from fedpoison.data import Samples
from fedpoison.gradients.forms import unscored
from fedpoison.gradients.forms.unscored import Unscored
from fedpoison.models import LinearRegression
from fedpoison.rounds.federation import Federation
from fedpoison.strategies import ClipMean, Context, Mean


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(unscored, "ENTRIES", range(1, 1 << 28))


def learner(model, width, data=None):
    data = {"name": data or model, "size": 10, "dim": width}
    return Federation(fp.Experiment(data=data, model=model).setup, torch.device("cpu")).learner


@pytest.mark.parametrize("model", ["linear", "logistic"])
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 64, 100, 701])
def test_sums_and_residuals_equal_their_definitions(model, count):
    rng = np.random.default_rng(count)
    width = int(rng.integers(64, 140))
    x = (rng.normal(size=(count, width)) * 10.0 ** rng.uniform(-3, 2, (count, 1))).astype("f")
    x[2:3] = 0
    y, w = rng.integers(0, 2, count).astype("f"), rng.normal(size=width).astype("f")
    scores = x.astype(float) @ w.astype(float)
    residuals = scores - y if model == "linear" else np.where(y, -expit(-scores), expit(scores))
    rows = residuals.astype("f").astype(float)[:, None] * x
    factors = 0.7 / np.maximum(0.7, np.linalg.norm(rows, axis=1))
    for rule, weights in (
        (ClipMean(radius=0.7), factors / count),
        (Mean(), np.full(count, 1 / count)),
    ):
        samples = Samples(torch.tensor(x).T.contiguous().T, torch.tensor(y))
        gradients = learner(model, width).gradients(torch.tensor(w), samples)
        gradients._score = None  # a second read would fail
        assert type(gradients) is Unscored
        assert gradients.all_finite()
        found = rule.aggregate(gradients, None, Context())
        np.testing.assert_allclose(found.weights, weights, rtol=1e-13)
        assert (abs(found.vector.numpy() - weights @ rows) <= 1e-13 * weights @ abs(rows)).all()
        np.testing.assert_array_equal(gradients.dense(), rows.astype("f"))


@pytest.mark.parametrize("rule", ["mean", "clipmean", "cwtm", "geomed", "arc+clipmean"])
@pytest.mark.parametrize("attack", ["antimodel", "alie", "label-flip", "non-finite"])
@pytest.mark.filterwarnings("ignore:every poison held NaN")
def test_a_run_is_what_it_is_with_two_reads(rule, attack, small, monkeypatch):
    data = {"name": "logistic", "size": 200, "dim": 70}
    e = small(data=data, model="logistic", strategy=rule, attack=attack, dtype="float32", rounds=5)
    once = fp.run(e).parameters
    monkeypatch.setattr(unscored, "ENTRIES", range(0))
    torch.testing.assert_close(once, fp.run(e).parameters, rtol=1e-6, atol=1e-7)


def test_rows_that_overflow_are_still_left_out():
    inputs = torch.ones(5, 64)
    inputs[3] = 1e30
    gradients = learner("linear", 64).gradients(torch.ones(64), Samples(inputs, torch.zeros(5)))
    found = ClipMean().apply(gradients, None, Context())
    assert found.diagnostics["dropped"] == 1
    torch.testing.assert_close(found.vector, torch.full((64,), 1 / 8))


def test_a_subclass_keeps_its_own_residuals():
    class Doubled(LinearRegression):
        def residuals(self, scores, labels):
            return 2 * super().residuals(scores, labels)

    samples = Samples(torch.ones(5, 64), torch.zeros(5))
    gradients = learner(Doubled(), 64, "linear").gradients(torch.ones(64), samples)
    assert gradients.mean().tolist() == [128] * 64
