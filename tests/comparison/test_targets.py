"""A comparison of attacks that have a target."""

import numpy as np
import pytest
from scipy import stats

import fedpoison as fp
from fedpoison.comparison import boards, scores
from tests.pictures import experiment

pytestmark = pytest.mark.long

SETTINGS = experiment(attack_rounds={"first": 3, "last": 8}, rounds=10, evaluate_every=2)


def seeds(metric, **changes):
    runs = (SETTINGS.replace(seed=seed, **changes) for seed in range(2))
    return np.array([fp.run(e, device="cpu").metrics[metric] for e in runs])


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    attacks = ["model-replacement", "ipm"]
    board = fp.compare(
        SETTINGS, ["mean", "krum"], attacks, seeds=2, jobs=1, out=folder, device="cpu"
    )
    return board.set_index(["strategy", "attack"]), folder


def test_success_stands_beside_the_rate_without_an_attack(compared):
    board, _ = compared
    attack = "model-replacement"
    success = seeds("attack_end_success", attack=attack)
    cell = board.loc["mean", attack]
    assert cell["success"] == pytest.approx(success.mean())
    quiet = seeds("attack_success", attack=attack, poisons=0)
    assert cell["success_unattacked"] == pytest.approx(quiet.mean())
    assert quiet.mean() < 0.3 < 0.7 < success.mean()
    assert np.isnan(board.loc[("mean", "ipm"), "success"])
    assert {strategy for strategy, _ in board.index} == {"clean mean", "mean", "krum"}


def test_the_second_board_has_each_defence_s_cost_and_the_third_its_lifespans(compared):
    _, folder = compared
    _, success, lifespans = (t for t in (folder / "table.md").read_text().split("\n\n") if "|" in t)
    cost = stats.ttest_rel(seeds("accuracy"), seeds("accuracy", strategy="krum"))
    low, high = cost.confidence_interval()
    (krum,) = (line for line in success.splitlines() if line.startswith("| krum"))
    assert high > 1
    assert krum.endswith(f"| {(low + high) / 2:.3f} ({low:.3f} to 1.000) |")
    assert "ipm" not in success + lifespans
    assert "| mean | ≥ 2.0 |" in lifespans


def test_what_the_figures_need_is_stored(compared):
    _, folder = compared
    for name in ("backdoor", "rejections", "triggers"):
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    stored = fp.load(folder)
    (key, _) = stored.table.query("strategy == 'krum' and attack == 'model-replacement'")["run"]
    ours = stored.result(key)
    again = fp.run(SETTINGS.replace(strategy="krum", attack="model-replacement"), device="cpu")
    assert ours.rejections.equals(again.rejections)
    assert ours.triggered.inputs.equal(again.triggered.inputs)


def test_a_model_that_diverged_is_the_worst_case_and_a_lower_bound_is_marked(tmp_path, monkeypatch):
    monkeypatch.setattr("fedpoison.reports.style.save", lambda *_: [])
    monkeypatch.setattr("fedpoison.reports.report._embedded", str)
    settings = SETTINGS.replace(attack_rounds=[7, 8, 9], average_last=5)
    attacks = ["model-replacement(epochs=9)", "backdoor(scale=1e30)"]
    fp.compare(settings, ["mean"], attacks, seeds=1, jobs=1, out=tmp_path)
    _, success, lifespan = (
        line
        for line in (tmp_path / "table.md").read_text().splitlines()
        if line.startswith("| mean")
    )
    assert success.endswith("| diverged | diverged | 0.000 |")
    assert "†" not in (tmp_path / "table.md").read_text()
    board = scores.cells(fp.load(tmp_path).table, "accuracy")
    assert (
        boards.grid(board, "accuracy").loc["mean", attacks[1]] == -np.inf
    )  # as the heat map has it
    assert lifespan == "| mean | **≥ 1.0** | diverged | diverged |"
