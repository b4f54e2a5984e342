"""The scenarios, and samples of the paper's results that are quick enough for a test."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fedpoison as fp
from fedpoison import scenarios
from fedpoison.convergence import hessian
from fedpoison.engines.flower import engine as flower
from fedpoison.gradients import Dense

pytestmark = pytest.mark.long


def cells(name, **where):
    every = scenarios.load(name).scenario(False).plan()
    return [cell.experiment for cell in every if where.items() <= cell.coordinates.items()]


def test_figure_2_has_the_paper_s_sizes():
    experiments = cells("figure2")
    assert len(experiments) == (9 + 7) * 2 * 4 * 10
    assert {(e.data.name, e.data.size, e.data.dim) for e in experiments} == {
        ("linear", 5000, 5000),
        ("logistic", 5000, 1000),
    }


@pytest.mark.parametrize(
    ("panel", "dim", "poisons", "reference", "deviation"),
    [
        ("Linear regression, CwTM", 100, 10, 4.13, 0.01),
        ("Linear regression, CwMed", 100, 50, 4.35, 0.05),
        ("Logistic regression, CwTM", 100, 0, 0.514, 0.001),
        ("Logistic regression, CwTM", 300, 50, 0.83, 0.03),
    ],
)
def test_figure_2_agrees_with_an_independent_implementation(
    panel, dim, poisons, reference, deviation
):
    experiments = cells("figure2", panel=panel, poisons=poisons, **{"model.dim": dim})[:4]
    error = np.mean([fp.run(experiment).metrics["error"] for experiment in experiments])
    assert error == pytest.approx(reference, rel=0.03, abs=3 * deviation)


def test_the_clean_error_is_that_of_least_squares():
    experiments = cells(
        "figure2", panel="Linear regression, CwTM", poisons=0, **{"model.dim": 1000}
    )
    errors = [fp.run(e.replace(strategy="mean")).metrics["error"] for e in experiments]
    expected = sum(1 / j for j in range(1001, 5001)) * (1 + 1000 / (5000 - 1000 - 1))
    assert np.mean(errors) == pytest.approx(expected, rel=0.03)


def test_figure_3_falls_and_then_rises_under_poison(images):
    losses = {
        (e.poisons, e.model.dim): fp.run(e).metrics["loss"]
        for e in cells("figure3", seed=0)
        if e.data.name == images and e.poisons in (0, 10) and e.model.dim in (10, 100, 300)
    }
    assert losses[0, 10] > losses[0, 100] > losses[0, 300]
    assert losses[10, 10] > losses[10, 100] < losses[10, 300]


def test_the_quickstart_script_draws_a_u(tmp_path):
    script = scenarios.load("quickstart").__file__
    subprocess.run([sys.executable, script, "--quick"], cwd=tmp_path, check=True)
    table = pd.read_csv(tmp_path / "results/quickstart-quick/results.csv")
    errors = table.pivot(index="model.dim", columns="poisons", values="error")
    assert errors[0].is_monotonic_decreasing
    assert errors[20].min() < errors[20].iloc[0] < errors[20].iloc[-1]


def test_isotropic_gradients_have_their_own_dimension_as_the_effective_one():
    rows = torch.randn(1500, 25, generator=torch.Generator().manual_seed(0)).double()
    (e,) = cells("theorem1", **{"data.size": 100})
    against_dimension = scenarios.load("network-threshold").against_dimension
    found = against_dimension(Dense(rows * torch.arange(1, 1501)[:, None]), e)
    assert found["1/√(effective dimension)"] == pytest.approx(1 / 5, rel=0.02)
    units = rows / rows.norm(dim=1, keepdim=True)
    assert found["poisoners_per_honest"] == pytest.approx(float(units.mean(0).norm()))
    flat = against_dimension(Dense(torch.nn.functional.pad(rows[:, :4], (0, 21))), e)
    assert flat["1/√(effective dimension)"] == pytest.approx(1 / 2, rel=0.02)


def test_a_chosen_label_is_worth_its_closed_form():
    (experiment,) = cells("label-worth", seed=0, **{"data.dim": 8})
    mean_cosine = math.gamma(4) / math.gamma(4.5) / math.sqrt(math.pi)  # of |x₁|/‖x‖ at D = 8
    found = scenarios.load("label-worth").worth(experiment)["labels for one datum"]
    assert found == pytest.approx(1 / mean_cosine, rel=0.03)


def test_the_search_finds_a_known_hessian_s_largest_norm():
    def quartic(w):  # its Hessian is diag(12·w₁², −1, −1), at most 48 in a ball of 2
        return w[0] ** 4 - w[1:].square().sum() / 2

    start = torch.tensor([0.5, 0.3, -0.4])
    assert hessian.largest(quartic, start, 2) == pytest.approx(48, 0.01)


SOME_CELLS = ["strategy=[cwtm]", "model=[logistic]", "level=[data]", "setting=[sandboxed]"]


def test_the_grid_s_table_has_a_verdict_and_outlives_its_script(cli):
    changes = [word for change in SOME_CELLS for word in ("--set", change)]
    result = cli("run", "grid", "--quick", "--jobs", 1, "--out", ".", *changes)
    assert result.exit_code == 0, result.output
    row = "| logistic, data, sandboxed, cwtm | 41.0 / 41.0 | 29.0 / 29.0 | exact |"
    assert row in Path("table.md").read_text()
    assert cli("report", ".").exit_code == 0
    assert row in Path("table.md").read_text()


@pytest.mark.flower
def test_a_cell_of_the_grid_is_the_same_on_the_flower_engine(cli, monkeypatch):
    Path("cell.py").write_text(
        "from dataclasses import replace\n"
        "from fedpoison.scenarios import grid\n"
        "def scenario(quick):\n"
        "    whole = grid.scenario(True)\n"
        "    return replace(whole, panels=whole.panels[:1])\n"
    )
    changes = [word for c in [*SOME_CELLS, "data.dim=[10]"] for word in ("--set", c)]
    started, simulate = [], flower.simulate
    monkeypatch.setattr(flower, "simulate", lambda *given: started.append(simulate(*given)))
    for engine in ("local", "flower"):
        assert cli("run", "cell.py", "--engine", engine, "--out", engine, *changes).exit_code == 0
    here, there = (pd.read_csv(f"{e}/results.csv").drop(columns="run") for e in ("local", "flower"))
    pd.testing.assert_frame_equal(here, there)
    assert len(started) == 3
