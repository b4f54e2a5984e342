"""The defences against the numbers of their authors' code, and in cases of their own.

The contract that all rules share is tested by `check_rule`, in tests/checking.
"""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.gradients import Dense, Repeated, Stacked
from fedpoison.strategies import Claims, Context, Needs, Rule
from fedpoison.strategies.context import Evaluated
from fedpoison.support import trees
from tests import forms
from tests.strategies.rounds import RATE, digest, network_round, normal, quadratic_round

pytestmark = pytest.mark.filterwarnings("error")

AUTHORS = json.loads(Path(__file__).with_name("authors.json").read_text())
DETECTOR = AUTHORS.pop("fldetector(start=12)")
NAMES = [
    *("foolsgold", "rlr(threshold=2)", "rlr(threshold=2)+cwmed", "weak-dp", "flame", "signguard"),
    *("fldetector(start=1, window=2)", "deepsight(samples=9, draws=1)", "lasa", "alignins"),
    *("multi-metrics", "zeno"),
]
every_rule = pytest.mark.parametrize("name", NAMES)


class Bowl:
    """An evaluator for a model of any size."""

    def __call__(self, parameters):
        return Evaluated(parameters.double().square().mean(), parameters[None, -3:].double())

    def on_batch(self, count, generator):
        return self

    on_noise = on_batch


def resolved(name):
    return Rule.resolve(name).with_default_f(2)


def context_for(gradients, round=1, **changes):
    count, dim = gradients.shape
    context = Context(
        round=round,
        ids=torch.arange(count),
        parameters=(normal(0, dim) + 0.1 * normal(round, dim)).to(gradients.dtype),
        shapes={"weight": (3, dim // 3) if dim % 3 == 0 else (1, dim)},
        evaluate=Bowl(),
    )
    return replace(context, **changes)


def play(name, rounds, between=lambda state: state, **changes):
    """Each round's answer, given each round's rows."""
    rule, state, results = resolved(name), None, []
    for round, rows in enumerate(rounds, 1):
        rows = Dense(rows) if isinstance(rows, torch.Tensor) else rows
        results.append(rule.apply(rows, state, context_for(rows, round, **changes)))
        state = between(results[-1].state)
    return results


def drawn(name, count=11, dim=12):
    """As many rounds as it takes for the state to matter."""
    rounds = 5 if Needs.IDS in resolved(name).needs else 1
    spread = torch.linspace(0.2, 1, count)[:, None] ** 4
    return [normal(20, dim) + spread * normal([21, round], count, dim) for round in range(rounds)]


def stored(tree):
    return {key: array.tobytes() for key, array in trees.flatten(tree).items()}


@pytest.mark.parametrize("name", AUTHORS)
def test_rule_gives_its_authors_numbers(name):
    """DeepSight has none for a round in which FLPoison's answer depends on the rows' order."""
    theirs, rule, state = AUTHORS[name], Rule.resolve(name), None
    # These peers round to float32, or add 1e-6 to a norm.
    precision = 2e-6 if name.startswith(("rlr", "flame", "multi", "deep")) else 1e-10
    for round, expected in enumerate(theirs["digests"], 1):
        rows, context = network_round(round, theirs["rate"])
        some = slice(theirs["rows"])
        result = rule.apply(Dense(rows[some]), state, context.selecting(some))
        state, atol = result.state, precision * float(result.vector.norm())
        if expected is not None:
            np.testing.assert_allclose(digest(result.vector), expected, rtol=0, atol=atol)


def test_fldetector_flags_whom_its_authors_flag_and_no_sooner():
    rule, state, parameters, found = Rule.resolve("fldetector(start=12)"), None, normal(12, 30), []
    for round in range(1, DETECTOR["round"] + 1):
        rows, context = quadratic_round(round, parameters)
        result = rule.apply(Dense(rows), state, context)
        state, parameters = result.state, parameters - RATE * result.vector
        assert result.rejected.any() == (round == DETECTOR["round"])
        if surprises := state[3]:
            found.append(digest(np.array([*surprises[-1].values()])))
    np.testing.assert_allclose(found, DETECTOR["digests"], rtol=1e-8)
    assert result.rejected.nonzero()[:, 0].tolist() == DETECTOR["flagged"]
    torch.testing.assert_close(result.vector, rows[~result.rejected].mean(0))


@every_rule
def test_weights_give_the_vector_and_leave_out_the_rejected(name):
    for rows, result in zip(drawn(name), play(name, drawn(name)), strict=True):
        assert result.vector.shape == (12,)
        if result.weights is not None:
            torch.testing.assert_close(result.weights @ rows, result.vector)
            assert result.rejected is None or not result.weights[result.rejected].any()


@pytest.mark.parametrize("name", [*NAMES, "flame(noise=0)"])
def test_ties_do_not_go_by_the_order(name):
    rng = np.random.default_rng(0)
    tied = [torch.tensor(rng.integers(-2, 3, (11, 6))).double() for _ in drawn(name)]
    for rounds in (tied, [rows[[0, 1, 2, 3, 4, 5, 6, 7, 7, 7, 7]] for rows in tied]):
        order = torch.tensor(rng.permutation(11))
        moved = play(name, [rows[order] for rows in rounds], ids=order)
        for found, expected in zip(moved, play(name, rounds), strict=True):
            torch.testing.assert_close(found.vector, expected.vector, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["foolsgold", "fldetector(start=1, window=2)+centered-clipping"])
def test_stored_state_and_other_ids_give_the_same_bits(name, dtype):
    rounds = [rows.to(dtype) for rows in drawn(name)]
    ids = torch.tensor([2**63 - 1, -(2**63), 2**63 - 2, *range(4, -4, -1)])
    cpu = torch.device("cpu")
    found = play(name, rounds, lambda state: trees.unflatten(trees.flatten(state), cpu), ids=ids)
    expected = play(name, rounds)
    assert stored([r.vector for r in found]) == stored([r.vector for r in expected])
    assert any(result.rejected.any() for result in found)
    assert not torch.equal(play(name, rounds[-1:])[0].vector, expected[-1].vector)
    held = sum(
        array.nbytes
        for array in trees.flatten(expected[-1].state).values()
        if array.dtype.kind == "f"
    )
    assert held <= resolved(name)._remembered(11, 12) * dtype.itemsize


@pytest.mark.parametrize(("dtype", "precision"), [(torch.float32, 1e-5), (torch.float64, 1e-9)])
@every_rule
def test_every_form_gives_what_its_rows_give(name, dtype, precision):
    for form in forms.FORMS:
        gradients, rows = forms.make(form, "normal", 5, dtype)
        (found,), (expected,) = (
            play(name, [some]) for some in (gradients, torch.tensor(rows).to(dtype))
        )
        assert found.vector.dtype == dtype
        torch.testing.assert_close(found.vector, expected.vector, rtol=precision, atol=precision)


@pytest.mark.parametrize("value", [0, 1e-300, 0.3, 1e300])
@every_rule
def test_identical_rows(name, value):
    row = value * normal(0, 12)
    for result in play(name, [Repeated(row, 6), row.repeat(6, 1)] * min(2, len(drawn(name)))):
        assert result.vector.isfinite().all()
        if Claims.UNANIMOUS in resolved(name).claims:
            torch.testing.assert_close(result.vector, row, rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("dtype", "far"), [(torch.float32, 1e30), (torch.float64, 1e300), (torch.float64, 1.7e308)]
)
@every_rule
def test_two_huge_rows(name, dtype, far):
    rounds = [rows.to(dtype) for rows in drawn(name)]
    for round, rows in enumerate(rounds):
        rows[:2] = far * (-1) ** round * rows[:2].sign()
    for result in play(name, rounds):
        assert result.vector.isfinite().all()
        assert Claims.BOUNDED not in resolved(name).claims or result.vector.norm() < 20


@pytest.mark.parametrize("count", [1, 2, 3, 5])
@every_rule
def test_few_rows_of_the_smallest_model_at_zero(name, count):
    rule = resolved(name).fitted_to(count)
    if not rule.accepts(count):
        rows = Dense(normal(0, count, 1))
        assert rule.apply(rows, None, context_for(rows)) is None
        with pytest.raises(fp.ConfigError, match=f"n = {count}"):
            rule.check(count)
        return
    for shapes in ({"weight": (1, 1)}, {"scale": ()}):
        results = play(
            rule, drawn(name, count, 1), parameters=torch.zeros(1).double(), shapes=shapes
        )
        assert all(result.vector.isfinite().all() for result in results)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("foolsgold", normal(0, 1, 12) * torch.arange(1, 5)[:, None]),
        ("foolsgold(normalize=true)", normal(0, 1, 12).repeat(3, 1)),
        ("alignins", normal(0, 2, 12)),
        ("signguard(lower=50, upper=60)", normal(0, 9, 12)),
    ],
)
def test_with_every_row_rejected_there_is_no_step(name, rows):
    (result,) = play(name, [rows])
    assert result.rejected.all()
    assert not result.vector.any()


@pytest.mark.parametrize("name", ["foolsgold", "fldetector(start=1, window=2)"])
def test_a_participant_may_miss_a_round(name):
    rounds = drawn(name)
    rounds[0][0] = rounds[1][0] = rounds[3][4] = torch.nan
    results = play(name, rounds)
    assert all(result.vector.isfinite().all() for result in results)
    assert results[3].rejected[4]
    before, after = (r.state if name == "foolsgold" else r.state[0] for r in results[2:4])
    assert after[4] is before[4]  # so nobody else's history was copied
    assert after[5].untyped_storage().nbytes() == after[5].nbytes


def test_fldetector_gives_the_next_rule_the_rows_that_are_left():
    rounds = drawn("fldetector")
    result = play("fldetector(start=1, window=2)+cwmed", rounds)[-1]
    assert result.rejected.any()
    assert torch.equal(result.vector, Dense(rounds[-1][~result.rejected]).median())
    starved = play("fldetector(start=1, window=2)+rlr(threshold=11)", rounds)[-1]
    assert starved.rejected.all()
    assert not starved.vector.any()


def test_foolsgold_shuts_out_sybils_and_may_average():
    rows = Stacked([Dense(torch.eye(12).double()[:4] / 2), Repeated(normal(0, 12), 3)])
    (summed,), (mean,) = play("foolsgold", [rows]), play("foolsgold(normalize=true)", [rows])
    assert summed.weights.tolist() == [1, 1, 1, 1, 0, 0, 0]
    torch.testing.assert_close(mean.vector, summed.vector / 4)


def test_foolsgold_takes_a_sum_that_cancels_for_zero():
    rows = normal(0, 5, 12)
    state = play("foolsgold", [3 * rows, -7 * rows])[-1].state
    assert not torch.stack([*state.values()]).any()


@pytest.mark.parametrize(("name", "deviation"), [("weak-dp", 0.025), ("flame", 0.003)])
def test_noise_has_the_stated_deviation_and_is_new_each_round(name, deviation):
    rows = torch.zeros(3, 10_000).double().index_fill_(1, torch.tensor(0), 3)
    first, second = (result.vector[1:] for result in play(name, [rows, rows]))
    assert float(first.std()) == pytest.approx(deviation, rel=0.03)
    assert abs(torch.cosine_similarity(first, second, dim=0)) < 0.05


@pytest.mark.parametrize("name", [name for name in NAMES if resolved(name).needs])
def test_a_context_without_what_is_needed_is_refused(name):
    with pytest.raises(fp.ConfigError, match="which this Context lacks"):
        resolved(name).apply(Dense(normal(0, 9, 3)), None, Context())


@pytest.mark.filterwarnings("default")
@every_rule
def test_a_run_learns(small, name):
    data = {"name": "logistic", "size": 240, "dim": 6}
    common = {"sources": 8, "rounds": 6, "attack": "sign-flip", "poisons": 2}
    result = fp.run(small(data=data, model="mlp(width=4)", strategy=name, **common))
    assert result.rounds == 6
    losses = result.history["loss"].dropna()
    assert losses.iloc[-1] < losses.iloc[0]
