"""A correction redoes the stored runs that it touches, and no others."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import fedpoison as fp
from fedpoison.sweeps.store import Runtime, run_key
from fedpoison.sweeps.sweep import Cell

FORMAT_1 = Path(__file__).parent / "format-1"
RELEASED = json.loads((FORMAT_1 / "run-keys.json").read_text())


@pytest.mark.parametrize(("changes", "key", "corrected"), RELEASED["runs"], ids=str)
def test_a_key_changes_only_if_its_run_used_what_was_corrected(changes, key, corrected):
    experiment = fp.Experiment(**RELEASED["settings"] | changes)
    assert (run_key(Cell({}, experiment), Runtime()) != key) == corrected


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a plug-in's key holds its bytecode")
def test_only_the_stored_runs_that_show_a_fault_are_done_again_and_they_stay(cli):
    shutil.copytree(FORMAT_1 / "faulty", ".", dirs_exist_ok=True)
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
