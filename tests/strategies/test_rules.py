"""Each rule against its plain float64 definition, and in cases that go past `check_rule`'s."""

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.gradients import Dense
from fedpoison.strategies import (
    NNM,
    Aggregate,
    CenteredClipping,
    ClipMean,
    Context,
    CwMed,
    CwTM,
    GeoMed,
    Mean,
    Rule,
)
from tests.forms import FORMS, KINDS, cases

CLIPPING = [ClipMean(radius=5), CenteredClipping(radius=5, iterations=3)]
CHAINS = ["nnm+cwtm", "arc+geomed", "nnm+multi-krum", "bucketing+cwmed"]
TOLERANT = ["cwtm", "krum", "multi-krum", "bulyan", "meamed", "mda", "caf", "dnc", *CHAINS]
ROBUST = [
    GeoMed(),
    CwMed(),
    *CLIPPING,
    *(Rule.resolve(name).with_default_f(1) for name in TOLERANT),
]
RULES = [Mean(), *ROBUST]
DETERMINISTIC = RULES[:-1]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def terms(name, rows, f):
    """What each rule averages."""
    if name == "clipmean":
        return rows / np.maximum(1, np.linalg.norm(rows, axis=1, keepdims=True) / 2)
    trim = {"mean": 0, "cwtm": f, "cwmed": (len(rows) - 1) // 2}[name]
    return np.sort(rows, axis=0)[trim : len(rows) - trim]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "precision"), [(torch.float32, 2e-7), (torch.float64, 1e-13)])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["mean", "clipmean", "cwmed", "cwtm"])
def test_rule_equals_its_definition(name, form, dtype, precision, device):
    for kind in KINDS:
        for gradients, rows in cases(form, kind, dtype, device):
            f = min(12, (len(rows) - 1) // 2)
            rules = {
                "mean": Mean(),
                "clipmean": ClipMean(radius=2),
                "cwmed": CwMed(),
                "cwtm": CwTM(f=f),
            }
            result, expected = rules[name](gradients), terms(name, rows, f)
            assert (result.dtype, result.device.type) == (dtype, device)
            error = np.abs(result.cpu().numpy() - expected.mean(0))
            floor = 1e-16 if "network" in form else 1e-44  # tokens' terms may cancel in an entry
            assert (error <= precision * np.abs(expected).mean(0) + floor).all(), (kind, gradients)


def test_one_huge_row_does_not_swallow_the_others():
    assert CwTM(f=1)(torch.tensor([[1.0]] * 9 + [[1e12]])) == 1


def test_exactly_f_rows_leave_each_end():
    rows = torch.arange(5003.0, dtype=torch.float64)[:, None] ** 2
    assert CwTM(f=3)(rows[torch.randperm(5003)]) == sum(i * i for i in range(3, 5000)) / 4997


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("rule", ROBUST, ids=lambda rule: rule.title)
def test_one_bad_row_leaves_a_robust_rule_near_the_others(rule, bad):
    rows = 1 + 0.01 * np.random.default_rng(0).standard_normal((11, 4), dtype=np.float32)
    rows[3] = bad
    np.testing.assert_allclose(rule(rows), 1, atol=0.3 if rule is CLIPPING[1] else 0.15)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.title)
def test_non_finite_rows_are_left_out_and_counted(rule):
    rows = torch.randn(9, 3, generator=torch.Generator().manual_seed(0))
    spoilt = torch.cat([torch.tensor([[0, torch.nan, 0]]), rows, torch.tensor([[torch.inf, 0, 0]])])
    result = rule.apply(Dense(spoilt), None, Context())
    assert torch.equal(result.vector, rule(rows))
    assert result.diagnostics["dropped"] == 2


def test_f_falls_only_as_far_as_the_precondition_needs():
    rows = np.array([1, 2, 4, 8, 100, np.nan, np.nan, np.nan])[:, None]
    assert CwTM(f=1)(rows) == pytest.approx(14 / 3)
    assert CwTM(f=3)(rows) == 4
    assert CwTM(f=3).fitted_to(5).f == 2


@pytest.mark.parametrize(
    "name", [*TOLERANT, "nnm+krum", "bucketing+cwtm", "rlr(threshold=1)+bulyan"]
)
def test_f_falls_for_faulty_rows_and_never_for_missing_ones(name):
    rule = Rule.resolve(name).with_default_f(2)
    least = next(n for n in range(1, 30) if rule.accepts(n))
    rows = Dense(torch.arange(least - 1.0)[:, None].expand(-1, 2))
    assert rule.apply(rows, None, Context()) is None
    assert least == 1 or rule.apply(rows, None, Context(faulty=1)) is not None


def test_missing_sources_let_no_attacker_through(small):
    keys = {"sources": 6, "poisons": 1, "availability": 0.8, "attack": "gaussian(scale=1e6)"}
    with pytest.warns(UserWarning, match="too few participants"):
        history = fp.run(small(strategy="bulyan", **keys)).history
    assert history["aggregate_norm"].max() < 100
    assert (history["aggregate_norm"].isna() == history["too_few_rows"].notna())[1:].all()


@pytest.mark.parametrize("rule", DETERMINISTIC, ids=lambda rule: rule.title)
def test_ties_do_not_go_by_the_order(rule):
    rng = np.random.default_rng(0)
    rows = rng.integers(-3, 4, (300, 6)).astype(float)
    rows.flags.writeable = False
    for some in (rows, rows[:7], rows[7:20, :2], rows[20:31], np.vstack([rows[:8], [rows[9]] * 3])):
        for _ in range(5):
            np.testing.assert_allclose(rule(rng.permutation(some)), rule(some), atol=1e-8)


@pytest.mark.parametrize("name", TOLERANT)
def test_with_too_few_finite_rows_there_is_still_an_answer(name):
    rows = np.random.default_rng(0).standard_normal((23, 3))
    rows[4:] = np.nan
    assert np.isfinite(Rule.resolve(name).with_default_f(5)(rows)).all()


@pytest.mark.parametrize("rule", DETERMINISTIC, ids=lambda rule: rule.title)
def test_the_result_is_of_the_input_s_kind(rule):
    rows = np.random.default_rng(0).standard_normal((7, 3))
    for dtype in (np.float16, np.float32, np.float64):
        result = rule(rows.astype(dtype)[::-1])
        assert (type(result), result.dtype, result.shape) == (np.ndarray, dtype, (3,))
        np.testing.assert_allclose(result, rule(rows), atol=2e-3)
    for dtype in (torch.bfloat16, torch.float32):
        assert rule(torch.tensor(rows, dtype=dtype, requires_grad=True)).dtype == dtype
    assert torch.equal(rule(list(torch.tensor(rows))), rule(torch.tensor(rows)))
    assert rule([[2, 0]] * 7).tolist() == pytest.approx([2, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CwTM(f=2)(torch.zeros(4, 3)), "2f < n, but f = 2 and n = 4"),
        (lambda: CwTM()(torch.zeros(4, 3)), "needs f"),
        (lambda: CwTM(f=-1), "greater than or equal to 0"),
        (lambda: ClipMean(raduis=1), "Did you mean 'radius'"),
        (lambda: ClipMean(radius=float("nan")), "finite"),
        (lambda: Mean()(torch.zeros(3)), r"expected \(n, d\)"),
        (lambda: Mean()(torch.zeros(0, 3)), "at least one row"),
        (lambda: CwMed()(torch.full((3, 2), torch.nan)), "too few rows"),
    ],
)
def test_bad_calls_name_their_cause(call, message):
    with pytest.raises(fp.ConfigError, match=message):
        call()


class Weighing(Rule):
    count: int = 9

    def aggregate(self, gradients, state, context):
        return Aggregate(gradients.mean(), weights=torch.full((self.count,), 1 / 9))


def test_a_rule_s_weights_may_be_float32_but_must_be_one_for_each_row():
    rows = Dense(torch.randn(9, 4))
    weights = NNM(f=1, then=Weighing()).apply(rows, None, Context()).weights
    assert float(weights.sum()) == pytest.approx(1)
    with pytest.raises(TypeError, match=r"gave \(3,\) for weights"):
        Weighing(count=3)(rows)
