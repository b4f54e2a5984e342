"""What a release stored stays usable. Add to the files beside this; never edit them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import fedpoison as fp
from fedpoison.engines import local
from fedpoison.engines.local import Listener, Training
from fedpoison.sweeps.plan.scenario import read_toml
from fedpoison.sweeps.store.format_1 import by_participant
from fedpoison.sweeps.store.outcome import Outcome

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format-1"


def test_a_released_sweep_redoes_nothing_though_a_key_was_added(cli):
    shutil.copytree(FORMAT_1 / "sweep", "out")
    before = {path: path.stat().st_mtime_ns for path in Path("out/runs").iterdir()}
    command = ["run", FORMAT_1 / "scenario.toml", "--out", "out", "--jobs", 1, "--device", "cpu"]
    for added in ([], ["--set", "average_last=1"]):
        assert "Trained 0 runs, and found 4 stored" in cli(*command, *added).output
        assert before == {path: path.stat().st_mtime_ns for path in Path("out/runs").iterdir()}
    assert "Trained 4 runs" in cli(*command, "--set", "average_last=2").output


@pytest.mark.parametrize("folder", ["sweep", "comparison"])
def test_a_stored_folder_gives_its_table_again(cli, folder):
    shutil.copytree(FORMAT_1 / folder, folder, ignore=shutil.ignore_patterns("results.csv"))
    assert cli("report", folder).exit_code == 0
    then = pd.read_csv(FORMAT_1 / folder / "results.csv")
    pd.testing.assert_frame_equal(pd.read_csv(f"{folder}/results.csv")[then.columns], then)


def test_a_stored_scenario_gives_its_results_again(cli):
    assert cli("run", FORMAT_1 / "scenario.toml", "--out", ".", "--jobs", 1).exit_code == 0
    now, then = Outcome.read(Path()), Outcome.read(FORMAT_1 / "sweep")
    for (_, new), (_, old) in zip(now.runs, then.runs, strict=True):
        ours, theirs = now.store.load(new), then.store.load(old)
        torch.testing.assert_close(ours.parameters, theirs.parameters)
        pd.testing.assert_frame_equal(ours.history[theirs.history.columns], theirs.history)
    torch.testing.assert_close(ours.poisons.inputs, theirs.poisons.inputs)


def test_a_stored_checkpoint_goes_on_to_the_stored_result():
    stored, cpu, results = Outcome.read(FORMAT_1 / "sweep"), torch.device("cpu"), []
    key, experiment = (
        stored.runs[-1][1],
        read_toml(FORMAT_1 / "scenario.toml").plan()[-1].experiment,
    )
    checkpoint, _ = stored.store.load_checkpoint(key, cpu)
    assert len(checkpoint["history"]) == 4
    begun = by_participant(checkpoint, experiment.population)
    listener = Listener(on_result=lambda _, r: results.append(r), resume=lambda _: begun)
    local.run_all([experiment.setup], cpu, listener)
    torch.testing.assert_close(results[0].parameters, stored.store.load(key).parameters)


def test_version_0_2_s_folder_opens_whole_and_its_scenario_gives_it_again(cli):
    shutil.copytree(HERE / "version-0.2/sweep", "old", ignore=shutil.ignore_patterns("results.csv"))
    assert cli("report", "old").exit_code == 0
    table = pd.read_csv(HERE / "version-0.2/sweep/results.csv")
    pd.testing.assert_frame_equal(pd.read_csv("old/results.csv")[table.columns], table)
    command = ["run", HERE / "version-0.2/scenario.toml", "--jobs", 1, "--device", "cpu", "--out"]
    assert "Trained 0 runs, and found 2 stored" in cli(*command, "old").output
    assert cli(*command, "new").exit_code == 0
    for run in range(len(table)):
        then, now = (fp.load(folder).result(run) for folder in ("old", "new"))
        torch.testing.assert_close(now.state_dict(), then.state_dict())
        pd.testing.assert_frame_equal(now.trace[then.trace.columns], then.trace)
        assert {name: now.metrics[name] for name in then.metrics} == pytest.approx(then.metrics)
    pd.testing.assert_frame_equal(now.rejections, then.rejections)


def test_a_released_checkpoint_is_found_by_its_command(cli, monkeypatch):
    shutil.copytree(FORMAT_1 / "sweep", "out")
    (checkpoint,) = Path("out/runs").glob("*.checkpoint")
    checkpoint.with_suffix(".npz").unlink()
    rounds, play = [], Training.play
    monkeypatch.setattr(Training, "play", lambda *given: rounds.append(0) or play(*given))
    command = ["run", FORMAT_1 / "scenario.toml", "--out", "out", "--jobs", 1, "--device", "cpu"]
    assert "Trained 1 run, and found 3 stored" in cli(*command).output
    assert len(rounds) == 3
    now, then = (fp.load(folder).result(-1) for folder in ("out", FORMAT_1 / "sweep"))
    torch.testing.assert_close(now.parameters, then.parameters)


def test_format_2_s_runs_are_found(cli):
    """This fails once a setting is added. The stored descriptions must then get it too."""
    shutil.copytree(HERE / "format-2", "old")
    command = ["run", "old/scenario.toml", "--jobs", 1, "--device", "cpu", "--out", "old"]
    assert "Trained 0 runs, and found 2 stored" in cli(*command).output
    then = pd.read_csv(HERE / "format-2/results.csv")
    pd.testing.assert_frame_equal(pd.read_csv("old/results.csv")[then.columns], then)


@pytest.mark.long
def test_a_stored_recommendation_says_the_same_again_and_its_recipe_runs(cli):
    stored = HERE / "format-2-recommendation"
    shutil.copytree(stored, "old", ignore=shutil.ignore_patterns("lead*", "results.csv", "recom*"))
    assert "Deploy strategy = cwmed" in cli("report", "old").output
    for name in "leaderboard.csv", "results.csv":
        then = pd.read_csv(stored / name)
        pd.testing.assert_frame_equal(pd.read_csv(f"old/{name}")[then.columns], then)
    assert Path("old/recommended.toml").read_text() == (stored / "recommended.toml").read_text()
    assert cli("run", "old/recommended.toml", "--out", "new").exit_code == 0
    torch.testing.assert_close(
        fp.load("new").result(0).state_dict(), fp.load("old").result(1).state_dict()
    )
