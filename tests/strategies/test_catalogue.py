"""The rules beyond the paper's, against plain definitions and against other libraries."""

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.gradients import Dense, Outer, Repeated, Stacked
from fedpoison.strategies import (
    NNM,
    Bucketing,
    CenteredClipping,
    Context,
    CwTM,
    DnC,
    FLTrust,
    Krum,
    Rule,
)
from fedpoison.strategies.tools.selection import by_content
from tests import definitions

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def rule(name, f):
    return Rule.resolve(name).with_default_f(f)


def forms(seed, dtype, device):
    """One matrix, whose last f rows are equal, in each form."""
    rng = np.random.default_rng(seed)
    f, width = int(rng.integers(0, 4)), int(rng.choice([3, 20, 150]))
    honest = 3 * f + int(rng.integers(3, 7))
    # Few digits, so that the products are exact in float32 too.
    residuals, features, poison = (
        torch.tensor(np.round(rng.normal(1, 1, shape) * 512) / 512, dtype=dtype, device=device)
        for shape in [(honest, 2), (honest, width), (2 * width,)]
    )
    outer, poisons = Outer(residuals, features), Repeated(poison * 2.0 ** (seed % 4 * 20 - 1), f)
    whole = Stacked([outer, poisons])
    others = [Stacked([Dense(outer.dense()), poisons]), Stacked([Dense(poisons.dense()), outer])]
    return f, [whole, Dense(whole.dense()), *others]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "precision"), [(torch.float32, 1e-6), (torch.float64, 1e-9)])
@pytest.mark.parametrize("name", definitions.RULES)
def test_rule_equals_its_definition_in_every_form(name, dtype, precision, device):
    for seed in range(24):
        f, every = forms(seed, dtype, device)
        rows = every[0].dense()[by_content(every[0])].double().cpu().numpy()
        expected = definitions.RULES[name](rows, f)
        for gradients in every:
            result = rule(name, f).apply(gradients, None, Context())
            np.testing.assert_allclose(result.vector.cpu(), expected, precision, precision)
            if result.weights is not None:
                summed = gradients.weighted_sum(result.weights).cpu()
                np.testing.assert_allclose(summed, expected, precision, precision)


@pytest.mark.parametrize("name", ["krum", "meamed", "caf", "dnc", "nnm+cwtm"])
def test_many_rows_take_other_kernels_to_the_same_answer(name):
    rows = np.random.default_rng(0).standard_normal((301, 9)) * np.arange(1, 10)
    np.testing.assert_allclose(rule(name, 7)(rows), definitions.RULES[name](rows, 7), atol=1e-9)


def test_centered_clipping_starts_from_its_last_answer():
    rows, state, expected = np.random.default_rng(0).normal(5, 1, (7, 3)), None, 0
    for _ in range(3):
        state = CenteredClipping().apply(Dense(torch.tensor(rows)), state, Context()).state
        expected = definitions.centered_clipping(rows, 0, expected)
    np.testing.assert_allclose(state, expected)
    np.testing.assert_allclose(CenteredClipping(iterations=3)(rows), expected)


def test_fltrust_weights_by_cosine_at_the_server_s_length():
    def trusted(rows):
        context = Context(server_gradient=torch.tensor([2.0, 0], dtype=torch.float64))
        return FLTrust().apply(Dense(torch.tensor(rows)), None, context).vector

    expected = 2 * (np.array([1, 0]) + 0.6 * np.array([0.6, 0.8])) / 1.6
    np.testing.assert_allclose(trusted([[9.0, 0], [3, 4], [-1, 0], [0, 0]]), expected, 1e-6)
    assert not trusted([[-1.0, 1], [0, 5]]).any()


def test_bucketing_is_seeded_and_averages_disjoint_groups():
    def buckets(round):
        return Bucketing(size=3).prepare(Dense(torch.eye(8)), Context(round=round))[0].dense()

    assert (buckets(1) > 0).sum(1).tolist() == [3, 3, 2]
    assert ((buckets(1) > 0).sum(0) == 1).all()
    torch.testing.assert_close(buckets(1).sum(1), torch.ones(3))
    assert torch.equal(buckets(1), buckets(1))
    assert not torch.equal(buckets(1), buckets(2))


def test_dnc_without_survivors_takes_the_rows_dropped_least():
    assert DnC(f=1, coordinates=1, iterations=50)(np.eye(3)).sum() == pytest.approx(1)


def test_a_chain_may_be_written_in_any_way():
    expected = NNM(f=2, then=CwTM(f=2))
    specs = ["NNM + cwtm", ["nnm", "cwtm"], {"name": "nnm", "then": "cwtm"}, [NNM(), CwTM()]]
    assert all(rule(spec, 2) == expected for spec in specs)
    assert rule({"name": "nnm+cwtm", "f": 2}, 9) == rule(NNM(then=CwTM(f=2)), 9) == expected
    assert rule({"name": "arc+nnm+clipmean", "radius": 3}, 1).then.then.radius == 3


@pytest.mark.parametrize(
    ("name", "f", "n", "message"),
    [
        ("krum", 2, 6, r"n ≥ 2f \+ 3"),
        ("bulyan", 2, 10, r"n ≥ 4f \+ 3"),
        ("mda", 17, 40, "f ≤ 16"),
        ("nnm+cwmed", 3, 6, "nnm needs 2f < n"),
        ("nnm+cwmed", 3, 10**6, "at most 12,000 rows"),
        ("bucketing+cwtm", 3, 12, "f = 3 and n = 6"),
        ("cwtm+nnm", 1, 9, "cannot come before another"),
    ],
)
def test_a_precondition_is_named(name, f, n, message):
    with pytest.raises(fp.ConfigError, match=message):
        rule(name, f).check(n)


@pytest.mark.parametrize("seed", range(5))
def test_rules_equal_byzfl_s(seed):
    import byzfl

    rows, f = np.random.default_rng(seed).standard_normal((11, 6)), 2
    peers = {
        "cwmed": byzfl.Median(),
        "cwtm": byzfl.TrMean(f),
        "meamed": byzfl.Meamed(f),
        "mda": byzfl.MDA(f),
        "centered-clipping": byzfl.CenteredClipping(tau=1.0),
        "geomed": byzfl.GeometricMedian(nu=1e-12, T=2000),
        "krum": byzfl.Krum(f + 1),  # it counts one neighbour more
        "nnm+cwtm": lambda rows: byzfl.TrMean(f)(byzfl.NNM(f)(rows)),
        "arc+mean": lambda rows: byzfl.ARC(f)(rows).mean(0),
        "clipmean": lambda rows: byzfl.Clipping(1.0)(rows).mean(0),
    }
    for name, peer in peers.items():
        np.testing.assert_allclose(rule(name, f)(rows), peer(rows.copy()), atol=1e-8, err_msg=name)


@pytest.mark.parametrize("seed", range(5))
def test_rules_equal_flower_s(seed):
    from flwr.server.strategy import aggregate as flower

    rows, f = np.random.default_rng(seed).standard_normal((16, 6)), 2
    # Flower breaks Bulyan's ties by position.
    rows = rows[by_content(Dense(torch.tensor(rows)))]
    peers = {
        "mean": flower.aggregate,
        "cwmed": flower.aggregate_median,
        "cwtm": lambda replies: flower.aggregate_trimmed_avg(replies, f / 16),
        "krum": lambda replies: flower.aggregate_krum(replies, f, 0),
        "multi-krum": lambda replies: flower.aggregate_krum(replies, f, 16 - f),
        "bulyan": lambda replies: flower.aggregate_bulyan(
            replies, f, flower.aggregate_krum, to_keep=0
        ),
    }
    for name, peer in peers.items():
        expected = peer([([row], 1) for row in rows])[0]
        np.testing.assert_allclose(rule(name, f)(rows), expected, atol=1e-12, err_msg=name)


def test_krum_picks_the_float64_winner_among_close_float32_rows():
    for seed in range(20):
        rows = (1 + 1e-4 * np.random.default_rng(seed).standard_normal((11, 500))).astype("f")
        np.testing.assert_array_equal(Krum(f=2)(rows), definitions.krum(rows.astype(float), 2))
