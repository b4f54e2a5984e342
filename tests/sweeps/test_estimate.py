"""The estimate's arithmetic, with trials that report known times."""

import pytest
import torch

import fedpoison as fp
from fedpoison.data.local_data import PerSource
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


@pytest.mark.parametrize("local", [{"epochs": 3}, {"steps": 2}])
def test_a_slow_round_costs_as_many_data_as_a_real_one_reads(small, monkeypatch, local):
    e = small(model="mlp", attack=None, poisons=0, sources=10, sampled=5, batch=4, local=local)
    read, batch = [], PerSource.batch

    def counted(*given):
        read.append(len((made := batch(*given)).samples))
        return made

    monkeypatch.setattr(PerSource, "batch", counted)
    fp.run(e.replace(rounds=1))
    in_a_round = sum(read)
    monkeypatch.setattr(trial, "_seconds_per_datum", lambda federation: 1.0)
    assert trial.tried(e, CPU).honest == in_a_round == sum(read) > 0  # and no round was played


def test_factors_need_less_memory_than_rows_that_are_written_out():
    data = {"name": "linear", "size": 10_000, "dim": 500}
    e = fp.Experiment(data=data, model="mlp(width=1000)", strategy="clipmean")
    written = 4 * 10_000 * 500_000
    assert memory.on_host(e.setup) < written / 10
    assert memory.on_host(e.setup, "flower") > written
    assert memory.on_host(e.replace(strategy="bucketing+clipmean").setup) > written
