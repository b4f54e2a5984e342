"""Attackers choose their rows, so rules are exact over the whole range of float64."""

from decimal import Decimal

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.gradients import Dense, Outer, Repeated, Stacked
from fedpoison.strategies import Context, Rule
from tests import definitions

pytestmark = pytest.mark.filterwarnings("error", "ignore:Triton cannot run")

LARGEST = np.finfo(float).max
RULES = [
    *("mean", "geomed", "clipmean", "cwmed", "cwtm", "meamed", "krum", "multi-krum", "bulyan"),
    *("mda", "centered-clipping(iterations=2)", "caf", "dnc", "fltrust"),
    *("nnm+cwtm", "arc+mean", "bucketing+cwmed"),
]
FORMS = {
    "dense": lambda rows: Dense(rows),
    "stacked": lambda rows: Stacked([Dense(rows[:-2]), Repeated(rows[-1], 2)]),
    "outer": lambda rows: Outer(rows, rows.new_ones(len(rows), 1)),
}


def aggregate(name, rows, unit=1.0, form="dense", device="cpu"):
    """In units of `unit`, which the rule's own radius and gradient have too."""
    rule = Rule.resolve(name).with_default_f(2)
    rule = rule.replace(radius=unit) if hasattr(rule, "radius") else rule
    own = torch.full((rows.shape[1],), unit, dtype=torch.float64).to(device)
    gradients = FORMS[form](torch.tensor(rows).to(device))
    return rule.apply(gradients, None, Context(server_gradient=own)).vector.cpu().numpy() / unit


def draw(seed, count=13):
    rows = np.random.default_rng(seed).uniform(-1.9, 1.9, (count, 7))
    rows[-2] = rows[-1]
    return rows


@pytest.mark.parametrize("power", [-1000, -600, -530, 530, 600, 1023])
@pytest.mark.parametrize("name", RULES)
def test_scaling_the_rows_scales_the_answer(name, power):
    for seed, form in enumerate(FORMS):
        rows, unit = draw(seed), 2.0**power
        found = aggregate(name, rows * unit, unit, form)
        np.testing.assert_allclose(found, aggregate(name, rows), rtol=1e-8, atol=1e-9, err_msg=form)


@pytest.mark.parametrize("honest", [1e-280, 1e-170, 1, 1e160])
@pytest.mark.parametrize("far", [1e200, LARGEST])
@pytest.mark.parametrize("name", RULES[1:])
def test_far_attackers_count_as_they_do_at_1e30(name, far, honest, device):
    for seed, form in enumerate(FORMS if device == "cpu" else ["dense"]):
        rows = draw(seed)
        near, extreme = rows.copy(), rows * honest
        near[-2:], extreme[-2:] = 1e30 * np.sign(rows[-2:]), far * np.sign(rows[-2:])
        found = aggregate(name, extreme, honest, form, device)
        np.testing.assert_allclose(found, aggregate(name, near), rtol=1e-8, atol=1e-9, err_msg=form)


@pytest.mark.parametrize("tiny", [1e-170, 5e-324])
@pytest.mark.parametrize("name", sorted(set(RULES) - {"fltrust"}))
def test_tiny_attackers_count_as_zero(name, tiny):
    rows = draw(0)
    rows[-2:] = 0
    expected, rows[-2:] = aggregate(name, rows), tiny
    np.testing.assert_allclose(aggregate(name, rows), expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("count", [11, 12, 600, 7000])
@pytest.mark.parametrize("value", [1e308, -LARGEST, 1e-300])
def test_identical_rows_give_that_row(value, count):
    names = ["mean", "geomed", "cwmed", "cwtm", "meamed"]
    names += ["multi-krum", "bulyan", "mda", "caf", "nnm+cwtm", "arc+mean"] * (count < 100)
    for name in names:
        found = aggregate(name, np.full((count, 20), value))
        np.testing.assert_allclose(found, value, rtol=1e-12, err_msg=name)


@pytest.mark.parametrize("count", [9, 200, 700, 7000])
def test_order_statistics_of_every_magnitude_equal_exact_arithmetic(count):
    rng = np.random.default_rng(count)
    powers = np.hstack([rng.uniform(low, 308, (count, 6)) for low in (-320, 300, 307.5)])
    rows = rng.choice([-1, 1, 1], powers.shape) * 10.0**powers
    for trim in (1, 4, count // 3, (count - 1) // 2):
        kept = np.sort(rows, axis=0)[trim:-trim]
        expected = [float(sum(map(Decimal, column)) / len(column)) for column in kept.T]
        error = np.abs(Dense(torch.tensor(rows)).trimmed_mean(trim).numpy() - expected)
        assert (error <= 1e-13 * np.abs(kept).max(0)).all()


def test_multi_krum_ranks_rows_whose_squares_all_overflow_or_vanish():
    rows = draw(0)
    rows[:4] *= [[1e-200], [1e160], [1e180], [1e300]]
    exact = np.vectorize(Decimal)(rows)
    expected = definitions.multi_krum(exact, 2).astype(float)
    np.testing.assert_allclose(aggregate("multi-krum", rows), expected, rtol=1e-12)


def test_geomed_of_rows_that_differ_by_the_least_number():
    rows = np.array([[1, 0]] * 3 + [[1, 5e-324]] * 2 + [[2, 1e-320]])
    np.testing.assert_allclose(aggregate("geomed", rows), [1, 0], atol=1e-300)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_a_deviation_and_a_certificate_follow_the_scale(unit):
    rows = draw(0)
    deviation = Dense(torch.tensor(rows * unit)).deviation()
    np.testing.assert_allclose(deviation / unit, rows.std(0, ddof=1))
    needed = np.linalg.norm((rows / np.linalg.norm(rows, axis=1, keepdims=True)).sum(0))
    assert fp.poisons_needed(rows * 5e307, "geomed") == pytest.approx(needed)


def test_a_tiny_aggregate_is_not_taken_for_zero(small):
    result = fp.run(small(strategy="clipmean(radius=1e-200)", poisons=0, rounds=3))
    assert result.status == "unconverged"
    assert 1e-201 < result.history["aggregate_norm"][3] < 1e-200
