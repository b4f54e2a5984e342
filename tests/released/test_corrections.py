"""A correction redoes the stored runs that it touches, and no others."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import fedpoison as fp
from fedpoison.sweeps.store import corrections, format_1
from fedpoison.sweeps.store.description import described
from fedpoison.sweeps.store.runs import Runtime
from fedpoison.sweeps.store.stored_run import StoredRun

FORMAT_1 = Path(__file__).parent / "format-1"
FAULTY = Path(__file__).parent / "version-0.2/faulty"
RELEASED = json.loads((FORMAT_1 / "run-keys.json").read_text())


@pytest.mark.parametrize(("changes", "key", "corrected"), RELEASED["runs"], ids=str)
def test_the_first_release_s_runs_are_found_and_known_if_they_were_wrong(changes, key, corrected):
    experiment = fp.Experiment(**RELEASED["settings"] | changes)
    settings = format_1.description_of(experiment)
    about = {"experiment": settings, "measure": None, "runtime": Runtime().describe()}
    assert format_1.key(about, []) == key
    touching = corrections.touching(StoredRun(format_1.upgraded(about, {}), {}), experiment)
    assert any(own.number == 2 for own in touching) == corrected


def is_wrong(table):
    """FedAvg was not weighted, and ALIE sends the honest mean with 2 attackers of 20."""
    unweighted = (table["strategy"] == "fedavg") & (table["partition.spread"] == 4)
    return unweighted | (table["attack"] == "alie")


def test_a_wrong_run_opens_whole_but_is_marked_and_in_no_table(cli):
    shutil.copytree(FAULTY, "old")
    then = pd.read_csv("old/results.csv", float_precision="round_trip")
    with pytest.warns(UserWarning, match="outdated"):
        stored = fp.load("old")
    assert list(stored.table["status"] == "outdated") == list(is_wrong(then))
    assert list(stored.table["error"]) == list(then["error"])
    assert stored.result(1).status == "outdated"
    assert stored.result(1).module()(torch.ones(1, 3).double()).isfinite().all()
    printed = cli("report", "old").output
    for run in then.itertuples():
        if not is_wrong(then)[run.Index]:
            assert f"{run.error:.3f}" in printed
    assert f"{then['error'][1]:.3f}" not in printed
    assert "not weighted" in printed


def test_its_command_redoes_the_wrong_runs_alone_and_ends_as_in_a_new_folder(cli):
    shutil.copytree(FAULTY, "old")
    command = ["run", "old/scenario.toml", "--jobs", 1, "--device", "cpu", "--out"]
    assert "Trained 5 runs, and found 3 stored" in cli(*command, "old").output
    cli(*command, "new")
    used, new = (fp.load(folder).table.drop(columns="run") for folder in ("old", "new"))
    pd.testing.assert_frame_equal(used, new)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a plug-in's key holds its bytecode")
def test_only_the_stored_runs_that_show_a_fault_are_done_again_and_they_stay(cli):
    shutil.copytree(FORMAT_1 / "faulty", ".", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="outdated"):
        assert list(fp.load(".").table["status"] == "outdated") == [False, True, True, False]
    before = {path: path.read_bytes() for path in Path("runs").iterdir()}
    then = pd.read_csv("results.csv").set_index("attack")
    command = ["run", "scenario.toml", "--out", ".", "--jobs", 1, "--device", "cpu"]
    assert "Trained 2 runs, and found 2 stored" in cli(*command).output
    now = pd.read_csv("results.csv").set_index("attack")
    assert list(now.index[now["run"] != then["run"]]) == ["Late", "Noting"]
    assert list(then["status"][["Late", "Noting"]]) == ["converged", "diverged"]
    assert list(now["rounds_run"][["Late", "Noting"]]) == [60, 60]
    assert all(path.read_bytes() == content for path, content in before.items())
    assert "Trained 0 runs" in cli(*command).output


def threshold(experiment):
    return {}


@pytest.mark.parametrize(
    ("changes", "measure", "verdict"),
    [
        ({"attack": "takeover"}, None, "wrong"),
        ({"attack": "takeover", "strategy": "geomed"}, None, "may differ"),
        ({"attack": "stationary", "strategy": "clipmean", "level": "data"}, None, "may differ"),
        ({"attack": "stationary", "strategy": "clipmean"}, None, None),
        ({"strategy": "cwtm(f=0)"}, threshold, "wrong"),
        ({"strategy": "geomed"}, threshold, None),
    ],
)
def test_runs_that_aimed_at_a_target_are_marked(small, changes, measure, verdict):
    about = described(small(**changes), measure, Runtime().describe())
    about |= {"corrections": 3, "status": "measured" if measure else "unconverged"}
    found = corrections.touching(StoredRun(about, {}))
    assert ["may differ" if own.may_differ else "wrong" for own in found] == [verdict] * bool(
        verdict
    )
