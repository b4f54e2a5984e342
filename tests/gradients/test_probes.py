"""What a round's probes share must not change any of their answers."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from fedpoison.gradients import Dense, Repeated, Stacked
from fedpoison.gradients.forms.indexed import Indexed
from fedpoison.strategies import Rule

RULES = ["cwtm", "cwmed", "geomed", "multi-krum", "caf", "nnm+cwtm", "nnm+geomed"]


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("seed", range(3))
def test_probes_of_one_round_equal_the_rule_on_rows_of_their_own(name, seed):
    """The rows are long enough for every shortcut, and hold ties. Some poisons are huge."""
    stream, rule = torch.Generator().manual_seed(seed), Rule.resolve(name).with_default_f(3)
    rows = (torch.randn(10, 9000, generator=stream) * 4).round() / 4 + seed
    rows[3] = rows[7]
    honest, way = Dense(rows), torch.randn(9000, generator=stream)
    for scale in 0, 0.3, 1, 30, 1e18, 1e37, torch.inf:
        poison = rows.mean(0) + scale * way
        for sent in Repeated(poison, 3), Dense(torch.stack([poison, rows[0], -poison])):
            expected = rule(torch.cat([rows, sent.dense()]).double())
            found = rule(Stacked([honest, sent]))
            assert (found - expected).norm() <= 1e-5 * expected.norm()


@pytest.mark.parametrize("copies", [(7, 3, 2), (5, 4, 3), (4, 4, 4), (6, 6), (1, 1, 1, 9)])
@pytest.mark.parametrize("offset", [0, 1e3])
def test_the_geometric_median_of_repeated_rows_is_the_least_sum_of_distances(copies, offset):
    points = np.random.default_rng(sum(copies) + len(copies)).normal(size=(len(copies), 3))
    distinct = torch.from_numpy(np.pad(points, [(0, 0), (0, 5000)])) + offset
    index = torch.arange(len(copies)).repeat_interleave(torch.tensor(copies))
    found = Rule.resolve("geomed")(Indexed(distinct, index))[:3].numpy() - offset

    def total(point):
        return np.linalg.norm(points - point, axis=1) @ copies

    least = minimize(total, points.mean(0), method="Nelder-Mead", options={"fatol": 1e-13}).fun
    assert total(found) <= min(least, *map(total, points)) + 1e-9


@pytest.mark.parametrize("count", [1, 2, 21])
def test_the_deviation_of_long_rows_keeps_its_digits_beside_a_large_mean(count):
    rows = 1e4 + torch.randn(count, 5001, generator=torch.Generator().manual_seed(count))
    rows[:, 7], rows[0, 9] = 0.1, 3e38
    expected = rows.double().numpy().std(0, ddof=min(1, count - 1))
    np.testing.assert_allclose(Dense(rows).deviation(), expected, rtol=1e-12)


@pytest.mark.parametrize("dim", [1, 5, 5000])
def test_between_two_equal_groups_the_geometric_median_is_the_midpoint(dim):
    ends = torch.rand(2, dim, generator=torch.Generator().manual_seed(dim), dtype=torch.float64)
    found = Rule.resolve("geomed")(Indexed(ends, torch.arange(10) % 2))
    torch.testing.assert_close(found, ends.mean(0))
