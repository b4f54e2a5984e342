import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import fedpoison as fp
from fedpoison.gradients import Dense, Repeated, Stacked, linalg
from fedpoison.strategies import Context, GeoMed
from tests.forms import FORMS, KINDS, cases


def imbalance(rows, point, blur):
    """Proposition 4's condition, which holds at a geometric median and nowhere else."""
    distances = np.linalg.norm(rows - point, axis=1)
    here = distances <= blur * np.median(distances)
    pull = ((rows - point)[~here] / distances[~here, None]).sum(0)
    return (np.linalg.norm(pull) - here.sum()) / len(rows)


@pytest.mark.filterwarnings("ignore::fedpoison.ConvergenceWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_the_first_order_condition_holds(form, kind):
    for gradients, rows in cases(form, kind, torch.float64):
        result = GeoMed().aggregate(gradients, None, Context())
        gap = imbalance(rows, result.vector.numpy(), 1e-9)
        if result.diagnostics["solver_converged"]:
            assert gap < 2e-10, gradients
        else:  # four rows nearly on a line, with a nearly flat objective between the middle two
            assert (len(rows), kind) == (4, "wild")
            assert gap < 1e-7


@pytest.mark.parametrize("kind", ["normal", "ties", "close", "huge"])
@pytest.mark.parametrize("form", FORMS)
def test_float32_finds_the_float64_median(form, kind):
    for gradients, rows in cases(form, kind, torch.float32):
        if len(rows) > 4:  # fewer can have a nearly flat objective
            exact = GeoMed()(rows)
            spread = np.median(np.linalg.norm(rows - exact, axis=1))
            np.testing.assert_allclose(GeoMed()(gradients), exact, rtol=3e-7, atol=1e-4 * spread)


@pytest.mark.parametrize("shift", [0, 0.05, 3, 1e6])
def test_many_rows_are_solved_whether_or_not_they_surround_the_origin(shift):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((300, 1)) * rng.standard_normal((300, 120))
    rows[:20] = 1e4
    median = GeoMed()(rows)
    assert imbalance(rows, median, 0) < 1e-10
    np.testing.assert_allclose(GeoMed()(rows + shift) - shift, median, atol=1e-8)


def test_it_agrees_with_a_general_minimiser():
    rows = np.random.default_rng(0).standard_normal((30, 4))
    found = minimize(lambda z: np.linalg.norm(rows - z, axis=1).sum(), rows.mean(0), tol=1e-10)
    np.testing.assert_allclose(GeoMed()(rows), found.x, atol=1e-6)


def test_a_triangle_gives_fermat_s_point():
    rows = np.array([[-1.0, 0], [1, 0], [0, 5]])
    np.testing.assert_allclose(GeoMed()(rows), [0, 3**-0.5], atol=1e-9)


def test_a_median_that_is_a_row_is_hit_exactly():
    assert GeoMed()([[100.0]] * 6 + [[0.0]] * 4) == 100
    obtuse = np.array([[0.1, 0.2], [5, 3], [-4, -1]]) @ np.array([[0.8, 0.6], [-0.6, 0.8]])
    np.testing.assert_array_equal(GeoMed()(obtuse), obtuse[0])


def test_a_few_copies_hold_the_median_exactly_when_they_outweigh_the_pull():
    honest = np.random.default_rng(0).standard_normal((500, 50)) + 0.1
    pull = np.linalg.norm((honest / np.linalg.norm(honest, axis=1, keepdims=True)).sum(0))
    enough = int(np.ceil(pull))
    assert not GeoMed()(np.vstack([honest, np.zeros((enough, 50))])).any()
    rows = np.vstack([honest, np.zeros((enough - 1, 50))])
    assert GeoMed()(rows).any()
    assert imbalance(rows, GeoMed()(rows), 0) < 1e-10


def test_it_says_when_it_did_not_converge():
    rows = Dense(torch.randn(20, 3, generator=torch.Generator().manual_seed(0)))
    with pytest.warns(fp.ConvergenceWarning, match="in 2 iterations"):
        result = GeoMed(max_iterations=2).aggregate(rows, None, Context())
    assert not result.diagnostics["solver_converged"]
    assert GeoMed().aggregate(rows, None, Context()).diagnostics["solver_converged"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shift", [0, 1, 1e4])
def test_long_rows_are_solved_on_a_gram_matrix_that_probes_share(dtype, shift, monkeypatch):
    """A far shift, or a poison at the centre, is more than the Gram matrix can resolve."""
    rng, made, gram = np.random.default_rng(0), [], linalg.gram
    monkeypatch.setattr(linalg, "gram", lambda rows: made.append(len(rows)) or gram(rows))
    rows = torch.tensor(shift + rng.standard_normal((12, 4100)) * rng.random((12, 1))).to(dtype)
    honest, tolerance = Dense(rows), 1e-6 if dtype == torch.float32 else 1e-10
    for scale in (0, 0.1, 1, 1e6):
        poison = Repeated(rows.mean(0) + scale, 4)
        probed = GeoMed().aggregate(Stacked([honest, poison]), None, Context()).vector
        everyone = torch.cat([rows, poison.dense()]).double().numpy()
        assert imbalance(everyone, probed.numpy(), 1e-9) < 2 * tolerance
    assert made == [12]
    assert torch.equal(
        probed, GeoMed().aggregate(Stacked([Dense(rows), poison]), None, Context()).vector
    )


@pytest.mark.parametrize("others", [0, 3])
def test_a_long_row_that_is_the_median_is_hit_exactly(others):
    rows = np.random.default_rng(0).standard_normal((4, 4100))
    np.testing.assert_array_equal(GeoMed()(rows[[0] * 5 + [1, 2, 3][:others]]), rows[0])
