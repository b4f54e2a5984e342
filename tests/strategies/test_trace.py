"""What each participant sent, and how much of it got through."""

from itertools import permutations

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.gradients import Dense, kept
from fedpoison.rounds.round import Rounds
from tests.names import RULES
from tests.spies import timeless

CHAINS = ["nnm+cwtm", "bucketing+cwmed", "arc+meamed", "nnm+geomed", "rlr+cwtm", "fldetector+cwmed"]
COORDINATE_WISE = {"bulyan", "cwmed", "cwtm", "lasa", "meamed", "rlr", *CHAINS} - {"nnm+geomed"}
WITHOUT = ("fed", "flower-", "flame", "weak-dp")  # Flower's own, and those that add noise


@pytest.mark.parametrize("strategy", [*RULES, *CHAINS])
def test_traced_weights_rebuild_the_aggregate_and_change_nothing(small, strategy, monkeypatch):
    run = small(
        data={"name": "logistic", "size": 120, "dim": 6},
        model="mlp(width=3)",
        strategy=strategy,
        attack="alie",
        poisons=2,
        sources=12,
        rounds=3,
    )
    untraced, rounds, step = fp.run(run), [], Rounds.step

    def watched(playing, plan, honest, poisons):
        server = playing.server
        before = server.parameters.clone()
        record = step(playing, plan, honest, poisons)
        rows = torch.cat([honest.rows.dense(), poisons.rows.dense()]).numpy()
        rounds.append((rows, ((before - server.parameters) / 0.1).numpy()))
        return record

    monkeypatch.setattr(Rounds, "step", watched)
    result, last = fp.run(run.replace(trace=True)), 0
    assert torch.equal(result.parameters, untraced.parameters)
    assert timeless(result.history).equals(timeless(untraced.history))
    for (rows, aggregate), (_, traced) in zip(rounds, result.trace.groupby("round"), strict=True):
        norms, mean, weights = np.linalg.norm(rows, axis=1), rows[:12].mean(0), traced["weight"]
        np.testing.assert_allclose(traced["norm"], norms)
        np.testing.assert_allclose(traced["cosine"], rows @ mean / norms / np.linalg.norm(mean))
        assert traced["attacker"].tolist() == [False] * 12 + [True] * 2
        if strategy.startswith(WITHOUT):
            assert weights.isna().all()
        elif strategy in COORDINATE_WISE:
            assert (weights.sum(), weights.min() >= 0) == (pytest.approx(1), True)
        else:
            rest = (1 - weights.sum()) * last * (strategy == "centered-clipping")
            np.testing.assert_allclose(weights @ rows + rest, aggregate, atol=1e-9)
        last = aggregate


@pytest.mark.parametrize("seed", range(6))
def test_shares_are_the_mean_over_all_ways_to_break_ties(seed):
    rows = np.random.default_rng(seed).integers(-2, 3, (5, 7)).astype(float)
    orders = [np.array(order) for order in permutations(range(5))]

    def counted(key, places):
        chosen = [order[np.lexsort(key(rows[order]), axis=0)[places]] for order in orders]
        return np.bincount(np.ravel(chosen), minlength=5) / np.size(chosen)

    gradients = Dense(torch.tensor(rows))
    for trim in range(3):
        expected = counted(lambda x: [x], slice(trim, 5 - trim))
        np.testing.assert_allclose(kept.after_trimming(gradients, trim), expected)
    expected = counted(lambda x: [x, abs(x - np.median(x, axis=0))], slice(3))
    np.testing.assert_allclose(kept.around_median(gradients, 3), expected)


@pytest.mark.parametrize("more", [{}, {"batch": 20}, {"sources": 9, "sampled": 6, "placed": 2}])
@pytest.mark.filterwarnings("ignore:every poison held NaN")
def test_rows_that_are_trimmed_or_dropped_have_no_weight(small, more, device):
    for attack in ("antimodel(scale=1e30)", "non-finite"):
        trace = fp.run(small(attack=attack, trace=True, rounds=2, **more), device=device).trace
        assert not trace.query("attacker")["weight"].any()
        assert trace.groupby("round")["weight"].sum().tolist() == pytest.approx([1, 1])
        assert trace.query("not attacker").notna().all(axis=None)
    assert trace.query("attacker")["norm"].isna().all()


@pytest.mark.long
def test_a_comparison_stores_and_draws_traces_and_trimming_s_weights(small, tmp_path):
    run = small(sources=9, trace=True, attack="ipm", rounds=4)
    fp.compare(run, ["cwtm", "multi-krum"], seeds=1, jobs=1, out=tmp_path)
    stored = fp.load(tmp_path)
    (row,) = stored.table.query("strategy == 'cwtm' and attack == 'ipm'").index
    result = stored.result(int(row))
    assert result.trace.equals(fp.run(run).trace)
    theirs = result.trace.query("attacker").groupby("round")["weight"].sum()
    np.testing.assert_allclose(result.history["attacker_weight"][1:], theirs)
    assert (tmp_path / "trace.png").exists()


def test_a_trace_that_is_too_large_is_refused(small):
    with pytest.raises(fp.ConfigError, match="12,300,000 records, and the limit is 10,000,000"):
        small(trace=True, rounds=100_000)
