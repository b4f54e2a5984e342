"""Whole runs on the local engine, against closed forms and a plain NumPy loop."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import fedpoison as fp
from fedpoison.gradients import Dense, Outer, Stacked
from fedpoison.rounds.federation import Federation
from tests.spies import honest_reply

STRATEGIES = ["mean", "geomed", "clipmean", "cwmed", "cwtm"]


def arrays(experiment):
    train = experiment.data.load(experiment.seed).train
    return train.inputs.double().numpy(), train.labels.numpy()


def test_a_poisoned_run_equals_a_plain_loop(small):
    experiment = small(model={"name": "linear", "dim": 8}, ridge=0.1, tolerance=0)
    x, y = arrays(experiment)
    x, beta, alpha = x[:, :8], np.arange(1, 13) ** -0.5, np.zeros(8)
    for _ in range(20):
        rows = np.vstack([(x @ alpha - y)[:, None] * x, *[1000 * (beta[:8] - alpha)] * 3])
        alpha = alpha - 0.2 * (np.sort(rows, axis=0)[3:-3].mean(0) + 0.1 * alpha)
    result = fp.run(experiment)
    np.testing.assert_allclose(result.parameters, alpha, rtol=1e-11)
    assert result.metrics["error"] == pytest.approx(np.sum((np.pad(alpha, (0, 4)) - beta) ** 2))
    assert (result.status, result.rounds) == ("unconverged", 20)


@pytest.mark.parametrize("sources", [None, 8])
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_the_clean_mean_converges_to_least_squares(small, ridge, sources):
    data = {"name": "linear", "size": 120, "dim": 12, "noise": 1}
    experiment = small(
        data=data,
        strategy="mean",
        poisons=0,
        ridge=ridge,
        sources=sources,
        rounds=900,
        tolerance=1e-11,
    )
    x, y = arrays(experiment)
    result = fp.run(experiment)
    solution = np.linalg.solve(x.T @ x / 120 + ridge * np.eye(12), x.T @ y / 120)
    np.testing.assert_allclose(result.parameters, solution, atol=1e-9)
    assert result.status == "converged"
    assert result.rounds < 900


def test_one_datum_for_each_source_is_per_datum_learning(small):
    torch.testing.assert_close(fp.run(small(sources=120)).parameters, fp.run(small()).parameters)


def test_appendix_g_follows_its_formula(small):
    result = fp.run(
        small(strategy="cwmed", optimizer={"schedule": "appendix-g", "lr": 3}, rounds=300)
    )
    norms, failures = result.history["aggregate_norm"], 0
    for t in range(1, result.rounds + 1):
        failures += t > 1 and t % 10 == 1 and norms[t] >= norms[t - 10]
        assert result.history["lr"][t] == pytest.approx(3 * 0.9**failures / t**0.5)
    assert failures > 0
    assert small(optimizer={"schedule": "appendix-g"}).optimizer.lr == 0.05


def test_optimizer_options_reach_torch(small):
    experiment = small(strategy="mean", poisons=0, optimizer={"lr": 0.1, "momentum": 0.9})
    x, y = arrays(experiment)
    alpha = velocity = np.zeros(12)
    for _ in range(20):
        velocity = 0.9 * velocity + x.T @ (x @ alpha - y) / 120
        alpha = alpha - 0.1 * velocity
    np.testing.assert_allclose(fp.run(experiment).parameters, alpha, rtol=1e-10)


@pytest.mark.parametrize(
    "changes", [{"strategy": "mean"}, {"optimizer": {"lr": 1e38}, "poisons": 50}]
)
def test_divergence_is_a_result(small, changes):
    result = fp.run(small(dtype="float32", rounds=200, **changes))
    assert result.status == "diverged"
    assert not result.metrics["error"] <= 1e6 * result.untrained["error"]


@pytest.mark.parametrize("changes", [{"batch": 30}, {"batch": 5, "sources": 8}])
def test_honest_data_and_batches_ignore_the_rule_the_attack_and_the_cohorts(small, changes):
    def rows(experiment, cohorts):
        federation = Federation(experiment.setup, torch.device("cpu"))
        zero = federation.learner.initial_parameters()
        blocks = [honest_reply(federation, zero, 7, c, cohorts).rows for c in range(cohorts)]
        return Stacked(blocks).dense()

    other = small(strategy="mean", poisons=0, model={"name": "linear", "dim": 5}, **changes)
    expected = rows(small(**changes), 1)
    assert len(expected) == changes.get("sources", 30)
    torch.testing.assert_close(rows(other, 3), expected[:, :5])


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_gradient_matrix_is_never_written_out(small, strategy, monkeypatch):
    for form in (Outer, Stacked, Dense):
        monkeypatch.delattr(form, "dense")
    experiment = small(
        data={"name": "linear", "size": 2000, "dim": 500},
        strategy=strategy,
        rounds=2,
        dtype="float32",
    )
    with torch.profiler.profile(profile_memory=True) as profile:
        fp.run(experiment, device="cpu")
    assert 0 < max(event.cpu_memory_usage for event in profile.events()) < 2000 * 500 * 4 / 20


@pytest.mark.long
def test_the_local_engine_imports_neither_flower_nor_ray():
    program = (
        "import sys, fedpoison as fp;"
        "data = {'name': 'linear', 'size': 9, 'dim': 2};"
        "fp.run(fp.Experiment(data=data, model='linear', rounds=1));"
        "print('flwr' in sys.modules, 'ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False False\n"
