"""What the defences are made of, against scikit-learn and against plain definitions."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
import torch
from sklearn.cluster import HDBSCAN, KMeans, MeanShift, estimate_bandwidth

from fedpoison.gradients import Dense, Repeated, Stacked
from fedpoison.gradients.angles import cosines
from fedpoison.gradients.magnitudes import balanced
from fedpoison.strategies.tools import clusters
from fedpoison.strategies.tools.lbfgs import hessian_times
from fedpoison.strategies.tools.local_models import LocalModels
from tests import forms
from tests.strategies.rounds import normal


def blobs(seed, dim):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(4, 40))
    centres = rng.standard_normal((3, dim))[rng.integers(0, 3, count)]
    return centres + rng.uniform(0.05, 1) * rng.standard_normal((count, dim))


def test_flame_s_cluster_is_hdbscan_s():
    for seed in range(60):
        distances = 1 - cosines(Dense(torch.tensor(blobs(seed, 8)))).fill_diagonal_(1)
        options = {"metric": "precomputed", "allow_single_cluster": True, "copy": True}
        labels = HDBSCAN(len(distances) // 2 + 1, min_samples=1, **options).fit_predict(distances)
        np.testing.assert_array_equal(clusters.majority_cluster(distances), labels == 0)


def test_pairs_at_one_distance_are_joined_at_once():
    places = torch.tensor([0, 1, 2, 3, 9.0]).double()
    kept = clusters.majority_cluster((places - places[:, None]).abs())
    assert kept.tolist() == [True, True, True, True, False]


@pytest.mark.filterwarnings("ignore:Binning data failed")
def test_mean_shift_is_scikit_learn_s():
    for seed in range(15):
        points = blobs(seed, 3)
        radius = clusters.bandwidth(points)
        assert radius == pytest.approx(estimate_bandwidth(points, quantile=0.5))
        expected = MeanShift(bandwidth=radius, bin_seeding=True, cluster_all=False).fit(points)
        np.testing.assert_array_equal(clusters.mean_shift(points, radius), expected.labels_)


def test_two_means_finds_the_best_cut():
    for seed in range(10):
        values = blobs(seed, 1)[:, 0]
        (one, two), cut = clusters.two_means(values)
        sides = values[values <= cut], values[values > cut]
        assert one == pytest.approx(values.var() * len(values))
        assert two == pytest.approx(sum(side.var() * len(side) for side in sides))
        assert two <= KMeans(2, n_init=3, random_state=0).fit(values[:, None]).inertia_ + 1e-12


def test_the_hessian_meets_the_last_secant_or_is_zero():
    steps, curvature = normal(0, 4, 9), 1 + normal(1, 9).abs()
    pairs = [(step, curvature * step) for step in steps]
    torch.testing.assert_close(hessian_times(steps[-1], pairs), pairs[-1][1])
    assert not hessian_times(steps[0], [(0 * steps[0], steps[1])]).any()


@pytest.mark.parametrize("kind", ["plain", "tiny", "huge", "close", "undone", "from zero"])
def test_local_models_keep_their_digits(kind):
    parameters, rows = normal(0, 9) * (kind != "from zero"), normal(1, 6, 9)
    if kind in ("tiny", "huge"):
        rows *= 1e-10
        rows[0] *= 1e300 if kind == "huge" else 1
    elif kind == "close":
        rows = rows[0] + 1e-6 * rows
    elif kind == "undone":
        rows[0] = 2 * parameters + 1e-6 * rows[0]
    with localcontext(prec=60):
        exact = np.vectorize(Decimal)
        models = exact(parameters.numpy()) - exact(rows.numpy()) / 2
        norms = np.sqrt((models**2).sum(1))
        distances = (1 - models @ models.T / np.outer(norms, norms)).astype(float)
        growth = norms - np.sqrt((exact(parameters.numpy()) ** 2).sum())
        growth = (growth / abs(growth).max()).astype(float)
    found = LocalModels(balanced(Dense(rows)), parameters, 0.5)
    np.testing.assert_allclose(found.cosine_distances(), distances, rtol=1e-8, atol=1e-50)
    np.testing.assert_allclose(found.growth() / found.growth().abs().max(), growth, rtol=1e-8)


@pytest.mark.parametrize("form", forms.FORMS)
def test_signs_and_running_sums_of_every_form(form, monkeypatch):
    monkeypatch.setattr("fedpoison.gradients.base._SPAN_ENTRIES", 300)
    gradients, rows = forms.make(form, "ties", 6)
    signs, within = np.sign(rows), slice(rows.shape[1] // 3, None)
    np.testing.assert_array_equal(gradients.sign_sum(), signs.sum(0))
    counts = [(signs[:, within] == sign).sum(1) for sign in (1, 0, -1)]
    np.testing.assert_array_equal(gradients.sign_counts(within).T, counts)
    vectors, factors = normal(0, *rows.shape), normal(1, len(rows))
    expected = vectors + factors[:, None] * torch.tensor(rows)
    torch.testing.assert_close(gradients.added_to(list(vectors), factors), expected)


@pytest.mark.parametrize("count", [1, 2, 7, 24])
def test_long_rows_take_other_kernels_to_the_same_answer(count):
    rows = normal(0, count, 33_003).float()
    rows[0] *= 1e30
    wide, factors = rows.double(), normal(1, count)
    norms = wide.norm(dim=1)
    torch.testing.assert_close(Dense(rows).norms(), norms, rtol=1e-13, atol=0)
    expected = wide @ wide.T / norms.outer(norms)
    for gradients in (Dense(rows), Stacked([Dense(half) for half in rows.chunk(2)])):
        torch.testing.assert_close(cosines(gradients), expected, rtol=0, atol=1e-13)
    sums = Stacked([Dense(rows), Repeated(rows[0], 0)]).added_to(list(rows), factors)
    assert torch.equal(sums, (wide + factors[:, None] * wide).float())
    rows[-1, -1], rows[0, 5] = torch.nan, -torch.inf
    assert torch.equal(Dense(rows).finite(), rows.isfinite().all(1))
