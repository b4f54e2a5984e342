import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from fedpoison.gradients import Dense, Outer, Repeated, Stacked, kernels, order
from fedpoison.gradients.forms.features import Features
from fedpoison.gradients.kernels import simd
from fedpoison.gradients.kernels.network import comparators, plan
from tests.forms import FORMS, KINDS, cases, make, numbers

DTYPES = [torch.float32, torch.float64]


@pytest.fixture(params=["kernels", "pytorch"])
def path(request, monkeypatch):
    """`pytorch` is the code that a GPU runs."""
    if request.param == "pytorch":
        monkeypatch.setattr(kernels, "serve", lambda tensor: False)
        monkeypatch.setattr(order, "SORT_ENTRIES", 20_000)


def in_both_orders(rows):
    """Rows that are stored by row and by column go to different kernels."""
    return Dense(rows), Outer(rows.new_ones(len(rows), 1), rows.T.contiguous().T)


def assert_trimmed_mean(gradients, rows, trim):
    kept = np.sort(rows, axis=0)[trim : len(rows) - trim]
    error = np.abs(gradients.trimmed_mean(trim).numpy() - kept.mean(0))
    assert (error <= 1e-13 * np.abs(kept).mean(0)).all(), (gradients, trim)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_order_statistics_equal_sorting(form, kind, dtype, path):
    for gradients, rows in cases(form, kind, dtype):
        most = (len(rows) - 1) // 2
        for trim in {1, 2, 12, most // 2, most - 1, most} & set(range(1, most + 1)):
            assert_trimmed_mean(gradients, rows, trim)
        if len(rows) > 2:
            np.testing.assert_array_equal(gradients.median(), np.median(rows, axis=0))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("poisons", [0, 4, 10, 25])
def test_tall_matrices_with_poisons_inside_and_outside_the_honest_range(poisons, kind, dtype):
    rng = np.random.default_rng(poisons)
    honest = numbers(rng, kind, (4992 + poisons, 200), dtype)
    honest[:, :20] = honest[:, :20].sort(0).values
    poison = torch.cat([honest.amax(0)[:50], honest.amin(0)[50:100], honest[0, 100:] * 3])
    poison[190:] = 1e30
    rows = np.concatenate([honest, np.tile(poison, (poisons, 1))]).astype(float)
    for form in in_both_orders(honest):
        for trim in (1, 10, 60, 1000):
            assert_trimmed_mean(Stacked([form, Repeated(poison, poisons)]), rows, trim)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("count", [301, 601])
def test_order_statistics_at_the_ends_of_the_number_range(count, dtype):
    limits = torch.finfo(dtype)
    choices = [
        limits.min,
        -1,
        -limits.tiny / 4,
        -0.0,
        0.0,
        limits.tiny / 4,
        limits.tiny,
        limits.max,
    ]
    rng = np.random.default_rng(0)
    columns = [rng.choice(choices, count, p=rng.dirichlet([0.3] * 8)) for _ in range(300)]
    rows = torch.tensor(np.array(columns).T, dtype=dtype)
    np.testing.assert_array_equal(Dense(rows).median(), np.sort(rows.numpy(), axis=0)[count // 2])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_reductions_equal_their_definitions(form, kind, path):
    rng = np.random.default_rng(0)
    for gradients, rows in cases(form, kind, torch.float64):
        weights, point = rng.random(len(rows)), rows[-1] * (1 + 1e-9)
        np.testing.assert_array_equal(gradients.dense(), rows)
        np.testing.assert_array_equal(gradients.row(len(rows) // 2), rows[len(rows) // 2])
        np.testing.assert_allclose(gradients.norms(), np.linalg.norm(rows, axis=1), rtol=1e-13)
        distances = gradients.distances(torch.tensor(point))
        np.testing.assert_allclose(distances, np.linalg.norm(rows - point, axis=1), rtol=1e-12)
        error = gradients.weighted_sum(torch.tensor(weights)).numpy() - weights @ rows
        assert (np.abs(error) <= 1e-13 * (weights @ np.abs(rows))).all()
        index = np.flatnonzero(weights < 0.5)
        np.testing.assert_array_equal(gradients.select(torch.tensor(index)).dense(), rows[index])


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("shape", [(9000, 70), (70, 9000)])
def test_float32_factors_are_reduced_in_float64(shape, by_column):
    rng = np.random.default_rng(0)
    features = numbers(rng, "close", shape, torch.float32)
    residuals = numbers(rng, "close", (shape[0], 1), torch.float32)
    gradients = Outer(residuals, features.T.contiguous().T if by_column else features)
    rows = residuals.double() * features.double()
    torch.testing.assert_close(gradients.mean(), rows.mean(0), rtol=1e-13, atol=0)
    for point in (rows[0], -rows[0]):
        expected = (rows - point).norm(dim=1)
        torch.testing.assert_close(gradients.distances(point), expected, rtol=1e-12, atol=0)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_norms_survive_squares_that_leave_the_range(scale):
    row = torch.tensor([[3.0, 4.0]], dtype=torch.float64)
    for gradients in (Dense(row * scale), Outer(row.new_tensor([[scale]]), row)):
        assert float(gradients.norms()) == pytest.approx(5 * scale, rel=1e-14, abs=0)
        assert float(gradients.distances(row[0] * 0)) == pytest.approx(5 * scale, rel=1e-14, abs=0)


def test_finite_sees_bad_factors_and_products_that_overflow():
    residuals = torch.tensor([[1.0], [torch.nan], [0.0], [1e30], [1e30]])
    features = torch.tensor([[1.0, 2], [1, 2], [-torch.inf, 1], [1e30, 1], [3e8, 3e8]])
    outer = Outer(residuals, features)
    assert outer.finite().tolist() == [True, False, False, False, True]
    assert Dense(outer.dense()).finite().tolist() == outer.finite().tolist()
    assert Repeated(torch.tensor([1, torch.nan]), 2).finite().tolist() == [False, False]


@pytest.mark.parametrize("form", FORMS)
def test_writing_to_a_result_leaves_the_gradients_alone(form):
    gradients, rows = make(form, "normal", 5)
    for result in (gradients.dense(), gradients.row(0), gradients.norms(), gradients.mean()):
        result.zero_()
    np.testing.assert_array_equal(gradients.dense(), rows)
    np.testing.assert_allclose(gradients.norms(), np.linalg.norm(rows, axis=1))


@pytest.mark.parametrize("form", FORMS)
def test_rows_are_selected_as_in_numpy(form):
    gradients, rows = make(form, "normal", 5)
    count = len(rows)
    for index in ([-1, 0, 0], [0] * count, np.arange(count) % 2 == 0, slice(1, None)):
        np.testing.assert_array_equal(gradients.select(index).dense(), rows[index])


def test_a_share_is_not_taken_for_a_trim():
    with pytest.raises(ValueError, match="not a share"):
        Dense(torch.ones(5, 1)).trimmed_mean(0.2)


@pytest.mark.parametrize(("outputs", "by_row"), [(1, False), (3, True)])
def test_kernels_give_the_same_bits_with_any_number_of_threads(outputs, by_row):
    rng = np.random.default_rng(0)
    features = numbers(rng, "normal", (600, 3000), torch.float32).T
    features = Features(features.contiguous(), fleeting=True) if by_row else features
    gradients = Outer(numbers(rng, "normal", (3000, outputs), torch.float32), features)
    threads, results = torch.get_num_threads(), []
    for count in (1, 2):
        torch.set_num_threads(count)
        results.append(torch.cat([gradients.trimmed_mean(5), gradients.median(), gradients.mean()]))
        assert torch.get_num_threads() == count
    torch.set_num_threads(threads)
    assert torch.equal(*results)


@pytest.mark.parametrize("count", range(1, 14))
def test_the_network_sorts_every_sequence_of_zeros_and_ones(count):
    wires = (np.arange(2**count) >> np.arange(count)[:, None]) & 1
    for lower, upper in comparators(count):
        wires[[lower, upper]] = np.sort(wires[[lower, upper]], axis=0)
    assert (np.diff(wires, axis=0) >= 0).all()


def test_the_network_leaves_out_only_comparators_that_change_nothing():
    rng = np.random.default_rng(0)
    for count in (*range(3, 60), 127, 512):
        rows = rng.random((count, 400)) < rng.random(400)  # zeros and ones are the hardest case
        for trim in range(1, (count + 1) // 2, 1 + count // 60):
            assert_trimmed_mean(Dense(torch.tensor(rows).float()), rows.astype(float), trim)
    assert len(plan(50, 10)) < len(comparators(13))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [16, 32, 33, 100])
def test_batches_with_several_outputs_equal_their_definitions(width, kind, dtype):
    rng = np.random.default_rng(width)
    residuals, features = (numbers(rng, kind, (600, k), dtype) for k in (5, width))
    honest = (residuals[:, :, None] * features[:, None]).flatten(1)
    poison = torch.where(torch.arange(5 * width) % 3 == 0, 1e30, honest[0] * 2)
    gradients = Stacked([Outer(residuals, Features(features, fleeting=True)), Repeated(poison, 7)])
    rows = torch.cat([honest, poison.expand(7, -1)]).double().numpy()
    for trim in (1, 6, 7, 32):
        assert_trimmed_mean(gradients, rows, trim)
    exact = (residuals.double().T @ features.double()).flatten() / 600
    slack = 1e-14 * honest.abs().double().mean(0)
    assert ((Outer(residuals, features).mean() - exact).abs() <= slack).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
def test_pairs_mixtures_and_spreads_equal_their_definitions(form, kind, dtype, path):
    rng, precision = np.random.default_rng(0), 2e-7 if dtype == torch.float32 else 1e-11
    for seed in range(0, 9, 2):
        gradients, rows = make(form, kind, seed, dtype)
        # Products are rounded to the dtype in `rows`, and are exact in the outer form.
        norms = np.linalg.norm(rows, axis=1)
        distances = np.linalg.norm(rows[:, None] - rows, axis=2)
        slack = (norms + norms[:, None]) * (2e-7 if dtype == torch.float32 else 1e-15)
        assert (
            abs(gradients.pairwise().sqrt().numpy() - distances) <= slack + 1e-11 * distances
        ).all()

        weights, vector = rng.random((5, len(rows))), rng.standard_normal(rows.shape[1])
        mixed = gradients.mixed(torch.tensor(weights)).numpy()
        assert (abs(mixed - weights @ rows) <= precision * weights @ abs(rows) + 1e-44).all()
        dots = gradients.dots(torch.tensor(vector)).numpy()
        assert (abs(dots - rows @ vector) <= precision * abs(rows) @ abs(vector) + 1e-44).all()
        scaled = gradients.scaled(torch.tensor(weights[0])).dense()
        terms = 2 * precision * ("network" in form)  # a sum over tokens, of at most 2, may cancel
        np.testing.assert_allclose(scaled, weights[0, :, None] * rows, 2 * precision, terms)
        np.testing.assert_array_equal(gradients.extremes(), [rows.min(0), rows.max(0)])
        deviation = rows.std(0, ddof=len(rows) > 1)
        digits = max(precision, 1e-13) if form == "network" else 1e-13
        assert (abs(gradients.deviation().numpy() - deviation) <= digits * abs(rows).max(0)).all()


@pytest.mark.parametrize("count", [4992, 5003])
def test_extremes_that_crowd_into_one_lane_are_still_found(count):
    rows = np.random.default_rng(0).standard_normal((count, 40)).astype("f")
    rows[:1200:32] *= np.geomspace(1e-3, 10, 40, dtype="f")
    for trim in (4, 5, 16, (count - 1) // 2):
        for form in in_both_orders(torch.tensor(rows)):
            assert_trimmed_mean(form, rows.astype(float), trim)


@pytest.mark.slow
def test_kernels_pass_with_the_slices_of_another_processor(tmp_path):
    features = "" if simd.SLICE == simd.LANES else "+avx512f"
    program = f"""
import numba, pytest, sys, unittest.mock
numba.njit(lambda: 0)()  # the code is still generated for this processor
with unittest.mock.patch("numba.core.codegen.get_host_cpu_features", return_value={features!r}):
    from fedpoison.gradients.kernels import simd
assert simd.SLICE != {simd.SLICE}
sys.exit(pytest.main(["-q", "-m", "not slow", {__file__!r}]))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
