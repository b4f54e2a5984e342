"""Gradient inversion, and attacks that go through real data."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import fedpoison as fp
from fedpoison.data.bounds import Bounds
from fedpoison.models import LinearRegression, LogisticRegression
from fedpoison.models.linear.inversion import LOGISTIC_FLOOR

LINKS = {LinearRegression: lambda scores: scores, LogisticRegression: expit}


def gradients_of(samples, alpha, link):
    x, y = samples.inputs.numpy(), samples.labels.numpy()
    return (link(x @ alpha) - y)[:, None] * x


def invert(model, alpha, wanted, **bounds):
    return model().invert(torch.tensor(alpha), torch.tensor(wanted), Bounds(**bounds))


@pytest.mark.parametrize("model", LINKS)
def test_an_inverted_datum_has_its_gradient(model):
    rng, worst = np.random.default_rng(0), 0
    for _ in range(200):
        dim = rng.integers(1, 40)
        alpha = rng.standard_normal(dim) * 10 ** rng.uniform(-3, 1)
        wanted = rng.standard_normal((8, dim)) * 10 ** rng.uniform(-4, 4, (8, 1))
        if model is LogisticRegression:
            wanted[wanted @ alpha < LOGISTIC_FLOOR] *= -1
        got = gradients_of(invert(model, alpha, wanted), alpha, LINKS[model])
        worst = max(worst, *np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1))
    print(f"largest relative error {worst:.1e}")
    assert worst < 1e-6


def test_a_logistic_gradient_under_the_floor_gets_the_nearest_possible_one():
    scores = np.linspace(-5, 0, 500_001)
    assert (scores * expit(scores)).min() == pytest.approx(LOGISTIC_FLOOR)
    alpha = np.array([2.0, 0])
    found = invert(LogisticRegression, alpha, np.array([[-3.0, 5]]))
    np.testing.assert_allclose(gradients_of(found, alpha, expit), [[LOGISTIC_FLOOR / 2, 5]], 1e-6)


@pytest.mark.parametrize("model", LINKS)
def test_features_stay_in_their_bounds(model):
    rng = np.random.default_rng(1)
    alpha, wanted = rng.standard_normal(5), 100 * rng.standard_normal((50, 5))
    assert invert(model, alpha, wanted, ball=0.5).inputs.norm(dim=1).max() <= 0.5 + 1e-12
    boxed = invert(model, alpha, wanted, box=(0, 0.1)).inputs
    assert 0 <= boxed.min() < boxed.max() <= 0.1


@pytest.mark.parametrize("sources", [None, 20])
@pytest.mark.parametrize("poison_data", [{}, {"ball": 0.1}, {"box": 0.2}])
@pytest.mark.parametrize("attack", ["antimodel", "gradient-ascent", "takeover"])
def test_data_and_gradient_levels_agree_for_linear_regression(small, attack, poison_data, sources):
    experiment = small(attack=attack, strategy="clipmean", sources=sources)
    through_data = fp.run(experiment.replace(level="data", poison_data=poison_data))
    torch.testing.assert_close(
        through_data.parameters, fp.run(experiment).parameters, rtol=1e-9, atol=1e-12
    )
    assert through_data.history["unrealised"].max() == 0


def test_a_gradient_that_no_datum_has_is_reported(small):
    data = {"name": "logistic", "size": 120, "dim": 12}
    result = fp.run(small(data=data, model="logistic", start="opposite", level="data"))
    flagged = result.history.query("unrealised == 1")
    assert len(flagged)
    assert (flagged["inversion_error"] > 1e-3).all()


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_one_exported_poison_makes_the_target_the_least_squares_fit(small, tmp_path, suffix):
    experiment = small(
        strategy="mean",
        attack="single-poison",
        poisons=1,
        level="data",
        poison_data={"fixed": True},
        rounds=500,
        tolerance=1e-10,
    )
    result = fp.run(experiment)
    assert result.metrics["target_distance"] < 1e-8

    path = result.export_poisons(tmp_path / f"poisons.{suffix}")
    readers = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "npz": lambda path: np.column_stack([*np.load(path).values()]),
    }
    train = experiment.data.load(0).train
    rows = np.vstack([np.column_stack([train.inputs, train.labels]), readers[suffix](path)])
    solution = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
    assert len(rows) == 121
    np.testing.assert_allclose(solution, -(np.arange(1, 13) ** -0.5), rtol=1e-8)


def test_a_fixed_set_is_chosen_once_and_others_each_round(small):
    def poisons(rounds, fixed):
        result = fp.run(small(level="data", rounds=rounds, poison_data={"fixed": fixed}))
        return result.poisons.inputs

    assert torch.equal(poisons(1, True), poisons(9, True))
    assert not torch.equal(poisons(1, False), poisons(9, False))


def test_disguised_poisons_look_honest_and_hold_the_target(small):
    attack = {"name": "stationary", "target": "opposite", "disguised": True}
    experiment = small(strategy="geomed", attack=attack, level="data", start="opposite", poisons=50)
    result = fp.run(experiment)
    assert result.metrics["target_distance"] < 1e-9
    assert result.poisons.inputs.std() == pytest.approx(1, abs=0.1)


def test_disguised_poisons_do_not_hold_a_model_beside_the_target(small):
    settings = {
        "data": {"name": "linear", "size": 400, "dim": 100},
        "model": "linear",
        "strategy": "geomed",
        "attack": {"name": "stationary", "target": "opposite", "disguised": True},
        "level": "data",
        "poison_data": {"fixed": True},
        "poisons": 60,
        "rounds": 60,
        "tolerance": 0,
    }
    held = fp.run(small(**settings, start="opposite"))
    nudged = fp.run(small(**settings, start=(held.parameters * (1 - 1e-5)).tolist()))
    assert held.metrics["target_distance"] < 1e-9
    assert nudged.metrics["target_distance"] > 0.5


def test_flipped_labels_under_the_mean_are_least_squares_on_all_the_data(small):
    experiment = small(
        strategy="mean", attack="label-flip", level="data", poisons=30, rounds=900, tolerance=1e-11
    )
    result, train = fp.run(experiment), experiment.data.load(0).train
    x, y = result.poisons.inputs.double(), result.poisons.labels
    torch.testing.assert_close(y, -x @ experiment.data.true_model)
    solution = np.linalg.lstsq(np.vstack([train.inputs, x]), np.hstack([train.labels, y]))[0]
    np.testing.assert_allclose(result.parameters, solution, atol=1e-8)


def test_a_poisoned_source_gains_nothing_from_holding_more(small):
    few, many = (
        fp.run(small(sources=10, level="data", poison_data={"size": size})) for size in (1, 5000)
    )
    assert torch.equal(few.parameters, many.parameters)
    assert (len(few.poisons), len(many.poisons)) == (3, 15_000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"poison_data": {"ball": 1}}, "needs level = 'data'"),
        ({"poison_data": {"ball": 1, "box": 1}}, "not both"),
        ({"attack": {"name": "takeover", "target": [1, 2]}}, "has 2 values, but the model has 12"),
        ({"attack": {"name": "takeover", "target": "oposite"}}, "Did you mean 'opposite'"),
        ({"attack": "stationary(disguised=true)"}, "strategy 'geomed' or 'cwmed'"),
        ({"momentum": 0.9}, "needs `sources`"),
    ],
)
def test_a_bad_setting_is_named(small, changes, message):
    with pytest.raises(fp.ConfigError, match=message):
        small(**changes)
