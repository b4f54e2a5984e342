import math

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison import thresholds
from fedpoison.strategies import ClipMean, GeoMed
from fedpoison.strategies.forcing import order_thresholds

HOLD = {"name": "stationary", "target": "opposite"}


def holding(honest, dim, **changes):
    settings = {"model": "linear", "strategy": "geomed", "attack": HOLD, **changes}
    return fp.Experiment(data={"name": settings["model"], "size": honest, "dim": dim}, **settings)


def test_it_equals_its_definition_whole_or_in_chunks():
    rows = np.random.default_rng(0).normal(1, 2, (50, 4))
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    expected = {
        GeoMed(): np.linalg.norm((rows / norms).sum(0)),
        ClipMean(radius=4): np.linalg.norm((rows * np.minimum(1, 4 / norms)).sum(0)) / 4,
    }
    for rule, needed in expected.items():
        for given in (rows, rows.tolist(), np.split(rows, 5), iter(torch.tensor(rows).split(7))):
            assert fp.poisons_needed(given, rule) == pytest.approx(needed, rel=1e-13)


def can_cancel(values, poisons, trim):
    """The trimmed mean is continuous in the poisons, so only its two extremes matter."""
    count = len(values) + poisons
    if 2 * (trim := trim(count, poisons)) >= count:
        return False
    low, high = (np.sort([*values, *[far] * poisons])[trim : count - trim] for far in (-1e9, 1e9))
    return low.sum() <= 0 <= high.sum()


@pytest.mark.parametrize(
    ("rule", "trim"),
    [
        ("cwmed", lambda n, _: (n - 1) // 2),
        ("cwtm", lambda _, poisons: poisons),
        ("cwtm(f=0)", lambda *_: 0),
        ("cwtm(f=3)", lambda *_: 3),
    ],
)
def test_a_coordinate_wise_threshold_is_the_least_count_that_a_search_finds(
    rule, trim, monkeypatch
):
    monkeypatch.setattr(order_thresholds, "_HELD", 20)  # so that it takes several passes
    rng, found = np.random.default_rng(0), set()
    for trial in range(300):
        shape = rng.integers(7, 13), rng.integers(1, 6) if trial % 2 else 1
        rows = (rng.normal(0, 1.5) + rng.normal(0, 2, shape)).round(trial % 3 * 6)
        possible = [all(can_cancel(own, p, trim) for own in rows.T) for p in range(shape[0] + 2)]
        needed = fp.poisons_needed(np.array_split(rows, 3), rule)
        assert needed == (possible.index(True) if any(possible) else math.inf), rows
        found.add(needed)
    assert 0 in found
    assert (math.inf in found) == (rule == "cwtm")


def test_each_zero_gradient_saves_one_poison_against_geomed():
    assert fp.poisons_needed([[1, 0]] * 5 + [[0, 0]] * 2, GeoMed()) == 3
    assert fp.poisons_needed([[1, 0]] + [[0, 0]] * 2, GeoMed()) == 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("changes", [{}, {"level": "data"}, {"sources": 100}])
@pytest.mark.parametrize("strategy", ["geomed", "clipmean", "cwmed", "cwtm"])
def test_it_is_tight_through_the_real_rules(strategy, changes, seed):
    experiment = holding(
        300,
        40,
        strategy=strategy,
        start="opposite",
        rounds=1,
        dtype="float64",
        seed=seed,
        **changes,
    )
    enough = math.ceil(thresholds.to_hold(experiment).gradients)
    at, under = (
        fp.run(experiment.replace(poisons=p)).history["aggregate_norm"][1]
        for p in (enough, enough - 1)
    )
    print(f"{enough} poisons: {at:.1e}; one fewer: {under:.1e}")
    assert at < 1e-13
    assert under > 1e-5


@pytest.mark.parametrize(("dim", "pilot"), [(10, 1305), (100, 408), (1000, 144), (5000, 90)])
def test_per_datum_thresholds_agree_with_an_independent_implementation(dim, pilot):
    needed = thresholds.to_hold(holding(5000, dim)).gradients
    print(f"P* = {needed:.1f}")
    assert needed == pytest.approx(pilot, rel=0.1)
    assert needed == pytest.approx(math.sqrt(5000 + 2 * 5000**2 / (math.pi * dim)), rel=0.1)


@pytest.mark.parametrize(("each", "pilot"), [(1, 40), (4, 67), (16, 127), (64, 246)])
def test_source_thresholds_agree_with_an_independent_implementation(each, pilot):
    needed = thresholds.to_hold(holding(1000 * each, 1000, sources=1000)).gradients
    print(f"P* = {needed:.1f}")
    assert needed == pytest.approx(pilot, rel=0.1)


def test_logistic_data_need_more_than_gradients_do():
    experiment = holding(1000, 500, model="logistic", strategy="clipmean")
    found = thresholds.to_hold(experiment)
    assert (found.gradients, found.data) == pytest.approx((45, 288), rel=0.1)


@pytest.mark.parametrize("sources", [None, 100])
@pytest.mark.parametrize("strategy", ["geomed", "clipmean", "cwmed", "cwtm"])
def test_the_threshold_for_logistic_data_is_tight_through_the_real_rules(strategy, sources):
    fixed = {"level": "data", "poison_data": {"fixed": True}, "dtype": "float64"}
    e = holding(300, 100, model="logistic", strategy=strategy, sources=sources, **fixed)
    found = thresholds.to_hold(e)
    assert found.data_is_exact
    at, under = (
        fp.run(e.replace(poisons=p, start="opposite", rounds=1)).history["aggregate_norm"][1]
        for p in (math.ceil(found.data), math.ceil(found.data) - 1)
    )
    assert at < 1e-12 < 1e-5 < under


@pytest.mark.parametrize(
    "changes",
    [{"rounds": 150}, {"strategy": "clipmean", "optimizer": {"lr": 1}, "rounds": 1000}],
    ids=["geomed", "clipmean"],
)
def test_sixty_poisoners_take_over_and_twenty_do_not(changes):
    sixty, twenty = (
        fp.run(holding(1000, 500, attack="takeover", poisons=p, **changes)) for p in (60, 20)
    )
    print(sixty.metrics, sixty.rounds, twenty.metrics)
    assert sixty.metrics["target_distance"] < 1e-3
    assert twenty.metrics["target_distance"] > 0.5


@pytest.mark.parametrize(
    ("honest", "rule", "message"),
    [
        (np.ones((3, 2)), "krum", "'krum' has no certificate"),
        (iter([np.eye(3) - 0.1]), "cwtm", "several times"),
        (np.ones((4, 2)), "cwtm(f=2)", "2f < n"),
        (np.full((4, 2), np.nan), "cwmed", "without NaN"),
        (np.ones((3, 2)), "mean", "One poison always beats"),
        ([np.ones((3, 2)), np.ones((3, 4))], "geomed", "differ in width"),
        (iter([]), "geomed", "no honest gradients"),
    ],
)
def test_bad_input_is_named(honest, rule, message):
    with pytest.raises(fp.ConfigError, match=message):
        fp.poisons_needed(honest, rule)
