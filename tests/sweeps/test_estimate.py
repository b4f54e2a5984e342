"""The estimate's arithmetic, with trials that report known times."""

import pytest
import torch

import fedpoison as fp
from fedpoison.engines import memory
from fedpoison.sweeps.execute import estimate, trial
from fedpoison.sweeps.execute.progress import round_cost
from fedpoison.sweeps.execute.trial import Times

CPU = torch.device("cpu")
RULES = {"mean": 1, "cwtm": 3, "geomed": 40}


def known(e, device):
    """An attack that probes the rule takes ten times as long as the rule does."""
    server = RULES[e.strategy.title] * round_cost(e)
    attack = 10 * server if e.attack.title.startswith("optimal") else 2 * round_cost(e)
    return Times(5 * round_cost(e), attack, server, 7)


def test_untried_runs_are_put_together_from_the_parts_of_tried_ones(small, monkeypatch):
    monkeypatch.setattr(estimate, "tried", known)
    runs = [
        small(
            strategy=rule,
            attack=attack,
            seed=seed,
            data={"name": "linear", "size": size, "dim": 50},
        )
        for rule in RULES
        for attack in ("alie", "ipm", "optimal+alie")
        for size in (100, 100_000)
        for seed in (0, 1)
    ]
    found = estimate.estimate(runs, CPU, 1)
    times = [known(e, CPU) for e in runs]
    assert found.tried <= 4
    assert found.seconds == pytest.approx(
        sum(20 * (t.honest + t.attack + t.server) + 7 for t in times)
    )


def test_a_slow_round_is_worked_out_from_one_batch(small, monkeypatch):
    monkeypatch.setattr(trial, "_seconds_per_datum", lambda federation: 1.0)
    monkeypatch.setattr(trial.LocalLink, "honest_reply", None)
    e = small(model="mlp", attack=None, poisons=0, sources=10, sampled=5, local={"epochs": 3})
    assert trial.tried(e, CPU).honest == 3 * 5 * 12


def test_factors_need_less_memory_than_rows_that_are_written_out():
    data = {"name": "linear", "size": 10_000, "dim": 500}
    e = fp.Experiment(data=data, model="mlp(width=1000)", strategy="clipmean")
    written = 4 * 10_000 * 500_000
    assert memory.on_host(e) < written / 10
    assert memory.on_host(e, "flower") > written
    assert memory.on_host(e.replace(strategy="bucketing+clipmean")) > written
