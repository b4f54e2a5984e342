import math

import numpy as np
import pytest
import torch
from scipy import optimize
from torch.nn import functional

import fedpoison as fp
from fedpoison.data import BoundedBinary, BoundedReal
from fedpoison.gradients import Outer
from fedpoison.models.linear.risk import Risk
from fedpoison.rounds.federation import Federation
from fedpoison.training.constraints import L1Ball, L2Ball
from tests.names import ATTACKS_ON_ANY_DATA, RULES

CPU = torch.device("cpu")


def tukey(misses, c=4.685):
    return torch.where(misses.abs() < c, 1 - (1 - (misses / c) ** 2) ** 3, 1) * c**2 / 6


NORMAL = torch.distributions.Normal(0, 1)
LOSSES = {
    "logistic": ("glm", "bounded-binary", lambda s, y: (s.sigmoid() - y) ** 2),
    "probit": (
        {"name": "glm", "link": "Probit"},
        "bounded-binary",
        lambda s, y: (NORMAL.cdf(s) - y) ** 2,
    ),
    "tukey": ("robust-regression", "bounded-real", lambda s, y: tukey(s - y)),
    "huber": (
        {"name": "robust-regression", "loss": "huber", "threshold": 0.7},
        "bounded-real",
        lambda s, y: functional.huber_loss(s, y, reduction="none", delta=0.7),
    ),
    "relu": ("relu", "bounded-binary", lambda s, y: torch.relu(-(2 * y - 1) * s)),
}


def experiment(name="tukey", data=(), **settings):
    model, kind, _ = LOSSES[name]
    data = {"name": kind, "size": 200, "dim": 8, **dict(data)}
    return fp.Experiment(**{"data": data, "model": model, "dtype": "float64", **settings})


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("scale", [0.1, 3, 20])
def test_gradients_equal_autograd_s_and_stay_factored(name, scale):
    federation = Federation(experiment(name).setup, CPU)
    learner, train = federation.learner, federation.roster.dataset.train
    w = scale * torch.randn(8, dtype=torch.float64, generator=torch.Generator().manual_seed(1))

    def losses(w):
        return LOSSES[name][2](train.inputs.double() @ w, train.labels)

    found = federation.honest_at(w)
    assert isinstance(found, Outer)
    torch.testing.assert_close(found.dense(), torch.func.jacrev(losses)(w), rtol=1e-9, atol=1e-14)
    torch.testing.assert_close(
        learner.predict(w, learner.encode(train)).losses.mean(), losses(w).mean()
    )


def test_the_relu_takes_the_paper_s_subgradient_at_its_kink_and_starts_on_the_sphere():
    federation = Federation(experiment("relu").setup, CPU)
    train = federation.roster.dataset.train
    expected = -(2 * train.labels - 1)[:, None] * train.inputs
    torch.testing.assert_close(federation.honest_at(torch.zeros(8).double()).dense(), expected)
    assert float(federation.learner.initial_parameters().norm()) == pytest.approx(1)


def test_the_relu_learns_to_classify():
    result = fp.run(
        experiment("relu", {"signal": 20, "size": 2000}, optimizer={"lr": 2}, rounds=60)
    )
    assert result.metrics["classification_error"] < 0.1 < result.untrained["classification_error"]


@pytest.mark.parametrize("dim", [1, 2, 30, 500])
@pytest.mark.parametrize(("ball", "order"), [("l2", 2), ("linf", math.inf)])
def test_features_stay_in_their_ball_and_the_signal_does_not_fade(ball, order, dim):
    data = BoundedReal(size=20_000, dim=dim, ball=ball, signal=1.5)
    inputs = data.load(0).train.inputs.double()
    assert inputs.norm(order, dim=1).max() <= 1 + 1e-6
    assert float((inputs @ data.true_model).std()) == pytest.approx(1.5, rel=0.02)


def test_a_sparse_truth_and_cauchy_noise():
    data = BoundedReal(size=50_000, dim=10, sparsity=3, degrees=1, noise=2)
    train = data.load(0).train
    noise = train.labels - train.inputs.double() @ data.true_model
    assert data.true_model.nonzero().flatten().tolist() == [0, 1, 2]
    assert np.quantile(noise, [0.25, 0.5, 0.75]) == pytest.approx([-2, 0, 2], abs=0.08)


@pytest.mark.parametrize(
    ("name", "data", "tolerance"),
    [
        ("logistic", {}, 0.02),
        ("logistic", {"dim": 2}, 0.02),
        ("logistic", {"name": "logistic"}, 0.02),
        ("probit", {"link": "probit", "dim": 40}, 0.02),
        ("tukey", {"degrees": 1}, 0.02),
        ("tukey", {"name": "linear", "noise": 1}, 0.02),
        ("huber", {"dim": 3}, 0.02),
        ("huber", {"ball": "linf", "sparsity": 2}, 0.06),
    ],
)
def test_excess_risk_agrees_with_many_new_data(name, data, tolerance):
    e = experiment(name, data)
    new, truth = e.data.draw(400_000, 5, "test"), e.data.true_model
    w = 2 * functional.normalize(torch.linspace(-1, 2, len(truth) - 1).flip(0).double(), dim=0)
    inputs, loss = new.inputs.double(), LOSSES[name][2]
    expected = (loss(inputs[:, :-1] @ w, new.labels) - loss(inputs @ truth, new.labels)).mean()
    risk = Risk.of(e.data, e.model, CPU)
    assert float(risk(w)) == pytest.approx(float(expected), rel=tolerance)
    assert float(risk(truth)) == pytest.approx(0, abs=1e-12)
    assert float(risk.relative(0 * w)) == pytest.approx(1)


def test_least_squares_in_the_ball_has_its_closed_form_risk():
    e = fp.Experiment(data=BoundedReal(dim=9, degrees=5), model="linear")
    w, axis = torch.arange(9.0).double(), functional.normalize(e.data.true_model, dim=0)
    miss = w - e.data.true_model
    variance = (miss @ axis) ** 2 / 6 + (miss @ miss - (miss @ axis) ** 2) / (2 * 8)
    assert float(Risk.of(e.data, e.model, CPU)(w)) == pytest.approx(float(variance) / 2, rel=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_projections_are_the_nearest_points(seed):
    point = torch.from_numpy(np.random.default_rng(seed).integers(-4, 5, 7) * 0.1 * (seed + 1))
    level = 0
    if point.abs().sum() > 2:
        level = optimize.brentq(lambda t: float((point.abs() - t).relu().sum()) - 2, 0, 99)
    expected = point.sign() * (point.abs() - level).relu()
    torch.testing.assert_close(L1Ball(radius=2).project(point), expected)
    torch.testing.assert_close(L2Ball(radius=2).project(point), point[None].renorm(2, 0, 2)[0])


def test_a_huge_step_still_lands_on_the_ball():
    assert L1Ball(radius=2).project(torch.tensor([1, -1e30, 3])).tolist() == [0, -2, 0]


@pytest.mark.parametrize(("ball", "order"), [("l2", 2), ("l1", 1)])
def test_projected_training_finds_the_constrained_minimum(ball, order):
    e = experiment(
        "huber", constraint={"name": ball, "radius": 1}, optimizer={"lr": 3}, tolerance=1e-9
    )
    result, federation = fp.run(e), Federation(e.setup, CPU)
    w, gradient = result.parameters, federation.honest_at(result.parameters).mean()
    assert result.status == "converged"
    assert float(w.norm(order)) == pytest.approx(1)
    # For a convex loss, no point of the ball may lie further downhill.
    assert float(-gradient @ w) == pytest.approx(float(gradient.norm(e.constraint.dual)), rel=1e-6)


def test_the_ridge_term_and_the_stop_may_scale_with_the_data():
    e = experiment(data={"size": 400}, ridge="2 / Sqrt(n)", stop_norm="0.01/√n", tolerance=0)
    result, plain = fp.run(e), fp.run(e.replace(ridge=0.1, stop_norm=0.0005))
    norms = result.history["aggregate_norm"]
    assert result.status == "converged"
    assert norms.iloc[-1] <= 0.0005 < norms.iloc[-2]
    assert torch.equal(result.parameters, plain.parameters)


def test_low_dimensional_excess_risk_falls_as_one_over_n():
    def risk(size):
        runs = (
            experiment(
                data={"size": size, "dim": 10}, optimizer={"lr": 5}, evaluate_every=500, seed=s
            )
            for s in range(8)
        )
        return np.mean([fp.run(e.replace(tolerance=1e-3)).metrics["excess_risk"] for e in runs])

    assert math.log(risk(12_500) / risk(250), 50) == pytest.approx(-1, abs=0.15)


@pytest.mark.parametrize("name", ["logistic", "tukey", "relu"])
def test_every_strategy_and_attack_runs(name):
    base = experiment(
        name, {"size": 60}, rounds=2, tolerance=0, poisons=2, attack="alie", constraint="l2"
    )
    changes = [{"strategy": rule} for rule in RULES]
    changes += [{"attack": a} for a in sorted(ATTACKS_ON_ANY_DATA)]
    for change in changes:
        result = fp.run(base.replace(**change))
        assert (result.rounds, result.status != "diverged") == (2, True), change
        assert result.parameters.norm() <= 1 + 1e-12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": {"name": "robust-regression", "threshold": 0}}, "'threshold'.*greater than 0"),
        ({"model": {"name": "robust-regression", "loss": "l1"}}, "'tukey' or 'huber'"),
        ({"model": "glm"}, "needs labels 0 and 1"),
        ({"data": {"sparsity": 9}}, "sparsity = 9 is more than data.dim = 8"),
        ({"data": {"degrees": 0.5}}, "'degrees'.*greater than or equal to 1"),
        ({"data": {"name": "appendix-d", "size": 9}}, "a multiple of it"),
        ({"constraint": {"name": "l1", "radius": -1}}, "'radius'.*greater than 0"),
        ({"constraint": "l3"}, "unknown constraint 'l3'"),
        ({"ridge": "1/n"}, "'ridge': give a number from 0, or one like"),
        ({"ridge": "-1/sqrt(n)"}, "'ridge': give a number"),
        ({"stop_norm": 0.1, "batch": 10}, "stop_norm needs all the data"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(fp.ConfigError, match=message):
        experiment(**settings)


def test_binary_labels_follow_their_link():
    data = BoundedBinary(size=100_000, dim=3, link="probit")
    train = data.load(0).train
    scores = train.inputs.double() @ data.true_model
    assert float(((train.labels - NORMAL.cdf(scores)) * scores).mean()) == pytest.approx(
        0, abs=0.004
    )
