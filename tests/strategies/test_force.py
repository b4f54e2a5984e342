"""What a rule says that attackers can force is what it answers to their rows."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import fedpoison as fp
from fedpoison import thresholds
from fedpoison.gradients import Dense
from fedpoison.strategies import Aggregate, CwTM, Floor, Forced, Rule
from fedpoison.support.searches import least

RULES = ["mean", "clipmean(radius=2)", "geomed", "cwmed", "cwtm", "cwtm(f=0)", "cwtm(f=2)"]


def cases(rule, count=150, widest=6):
    """Odd and even counts. A third have ties, in which the wanted values share."""
    rng = np.random.default_rng(1)
    for trial in range(count):
        honest, poisons, dim = rng.integers(5, 14), int(rng.integers(1, 9)), rng.integers(2, widest)
        digits = 9 if trial % 3 else 0
        rows = (rng.normal(0, 1, dim) + rng.normal(0, 2, (honest, dim))).round(digits)
        wanted = torch.tensor(rng.normal(0, rng.choice([0.2, 3]), dim).round(digits))
        if (told := Rule.resolve(rule).with_default_f(poisons)).accepts(honest + poisons):
            yield told, torch.tensor(rows), poisons, wanted, rng


def answer(rule, rows, sent, poisons):
    return rule(torch.cat([rows, sent.expand(poisons, -1)]))


@pytest.mark.parametrize("floored", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_the_forced_aggregate_is_the_rule_s_own_answer(name, floored):
    reached = 0
    for rule, rows, poisons, wanted, rng in cases(name, widest=12):
        floor = Floor(torch.tensor(rng.normal(0, 1, len(wanted))), -0.3) if floored else None
        forced = rule.force(Dense(rows), poisons, wanted, floor)
        found = answer(rule, rows, forced.rows, poisons)
        assert found == pytest.approx(forced.aggregate, abs=1e-7 if name == "geomed" else 1e-11)
        reached += bool(torch.allclose(found, wanted))
        if floor and (forced.rows.ndim == 2 or not name.startswith("cw")):
            assert floor.shortfall(forced.rows).max() < 1e-12
    assert reached >= 5


@pytest.mark.parametrize("name", RULES[3:])
def test_a_trimmed_mean_comes_as_near_as_poisons_at_either_end_allow(name):
    for rule, rows, poisons, wanted, _ in cases(name):
        count = len(rows) + poisons
        trim = (count - 1) // 2 if name == "cwmed" else rule.f
        ends = (np.vstack([rows, np.full((poisons, len(wanted)), far)]) for far in (-1e9, 1e9))
        low, high = (np.sort(own, axis=0)[trim : count - trim].mean(0) for own in ends)
        found = rule.force(Dense(rows), poisons, wanted, None).aggregate
        assert found.numpy() == pytest.approx(wanted.numpy().clip(low, high), abs=1e-12)


def test_a_clipped_mean_comes_as_near_as_a_solver_finds_above_a_floor():
    for rule, rows, poisons, wanted, rng in cases("clipmean(radius=2)", count=25):
        normal = rng.normal(0, 1, len(wanted))
        total = (len(rows) * rule(rows)).numpy()
        goal = ((len(rows) + poisons) * wanted.numpy() - total) / poisons
        best = minimize(
            lambda row, goal=goal: ((row - goal) ** 2).sum() / (goal @ goal),
            np.zeros(len(goal)),
            constraints={"type": "ineq", "fun": lambda r, a=normal: [4 - r @ r, a @ r + 0.3]},
            tol=1e-12,
        )
        forced = rule.force(Dense(rows), poisons, wanted, Floor(torch.tensor(normal), -0.3))
        assert forced.rows.numpy() == pytest.approx(best.x, abs=1e-4)


class Midrange(Rule):
    """Halfway between the second least and the second greatest value."""

    def aggregate(self, gradients, state, context):
        ordered = gradients.dense().double().sort(0).values
        return Aggregate((ordered[1] + ordered[-2]) / 2)

    def force(self, honest, poisons, wanted, floor):
        ordered = honest.dense().double().sort(0).values
        far = (2 * wanted - ordered[1]).where(wanted > self(honest), 2 * wanted - ordered[-2])
        return Forced(far, self(torch.cat([honest.dense().double(), far.expand(poisons, -1)])))


class Halved(CwTM):
    def aggregate(self, gradients, state, context):
        return Aggregate(super().aggregate(gradients, state, context).vector / 2 + 0.1)


def test_a_user_s_rule_that_can_say_has_a_certificate():
    assert fp.poisons_needed([[1.0], [2], [3], [7]], Midrange()) == 2


def test_a_subclass_with_another_answer_does_not_inherit_one():
    with pytest.raises(fp.ConfigError, match="'Halved' has no certificate"):
        fp.poisons_needed(np.eye(5), Halved())


def leading(rule, **changes):
    settings = {"data": "linear(size=120, dim=30)", "model": "linear", "attack": "takeover"}
    return fp.Experiment(**{**settings, "strategy": rule, **changes})


@pytest.mark.parametrize("sources", [None, 60])
@pytest.mark.parametrize("level", ["gradient", "data"])
@pytest.mark.parametrize("rule", ["geomed", "clipmean", "cwmed", "cwtm"])
def test_training_arrives_with_a_fifth_more_than_the_threshold_and_not_under_it(
    rule, level, sources
):
    e = leading(rule, level=level, sources=sources, optimizer={"lr": 1}, rounds=300)
    needed = thresholds.to_hold(e).gradients
    assert thresholds.arrives(e.replace(poisons=math.ceil(1.2 * needed)))
    assert not thresholds.arrives(e.replace(poisons=math.ceil(needed) - 1, rounds=60))


@pytest.mark.parametrize("rule", ["geomed", "cwmed", "cwtm"])
@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_it_arrives_with_the_default_settings(rule, model):
    e = leading(rule, data=f"{model}(size=120, dim=30)", model=model, poisons=75)
    assert fp.run(e).metrics["target_distance"] < 1e-6


def test_one_long_step_that_cannot_be_held_is_no_arrival():
    e = leading("clipmean", data="logistic(size=300, dim=10)", model="logistic", level="data")
    e = e.replace(optimizer={"lr": 4}, poisons=340, dtype="float64")
    assert e.poisons < thresholds.to_hold(e).data
    assert fp.run(e.replace(rounds=1)).metrics["target_distance"] < 1e-6
    assert not thresholds.arrives(e)


@pytest.mark.parametrize("rule", [Halved, "mean(weighted=true)", "arc+mean", "bucketing+mean"])
def test_probes_lead_a_rule_that_cannot_say(rule):
    e = leading(rule, sources=20, poisons=17, rounds=40, dtype="float64", tolerance=0)
    e = e.replace(strategy={"name": rule, "f": 2}) if rule == "arc+mean" else e
    assert fp.run(e).metrics["target_distance"] < (0.2 if rule == "bucketing+mean" else 1e-6)


@pytest.mark.parametrize("rule", [Halved, "mean(weighted=true)", "krum(f=2)"])
def test_probes_hold_a_rule_that_cannot_say(rule):
    holding = {"attack": "stationary(target=opposite)", "start": "opposite", "dtype": "float64"}
    e = leading(rule, sources=20, poisons=17, rounds=1, **holding)
    assert fp.run(e).history["aggregate_norm"][1] < 1e-6


def test_the_search_finds_the_least_from_any_guess():
    for answer in range(1, 14):
        for guess in range(15):
            found = least(lambda count, answer=answer: count >= answer, guess, 12)
            assert found == (answer if answer <= 12 else math.inf)
