"""What a release stored or exported stays usable. Add to the files beside this; never edit them."""

import inspect
import json
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch
import typer

from fedpoison.cli import app
from fedpoison.engines import local
from fedpoison.engines.loop import Listener
from fedpoison.sweeps import store
from fedpoison.sweeps.outcome import Outcome
from fedpoison.sweeps.scenario import read_toml

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format-1"
PUBLIC = (
    "clients clients.flower cli convergence data deployment gradients models strategies "
    "strategies.flower sweeps"
)


def interface():
    """Each public name and command, with its parameters."""
    found = {}
    for module in map(import_module, ["fedpoison", *(f"fedpoison.{m}" for m in PUBLIC.split())]):
        for name in module.__all__:
            thing = getattr(module, name)
            plain = inspect.isfunction(thing) or hasattr(thing, "__dataclass_fields__")
            keys = (
                inspect.signature(thing).parameters if plain else getattr(thing, "model_fields", ())
            )
            found[f"{module.__name__}.{name}"] = " ".join(k for k in keys if k[0] != "_")
    for name, command in typer.main.get_command(app).commands.items():
        found[f"fedpoison {name}"] = " ".join(parameter.opts[0] for parameter in command.params)
    return found


def test_no_released_name_or_parameter_has_gone():
    today = interface()
    for name, parameters in json.loads((HERE / "interface.json").read_text()).items():
        assert set(parameters.split()) <= set(today[name].split()), name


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


def test_a_later_version_finds_the_stored_runs_and_checkpoints(monkeypatch):
    monkeypatch.setattr(store, "_versions", lambda: {"fedpoison": "9.0"})
    plan = read_toml(FORMAT_1 / "scenario.toml").plan()
    keys = [store.run_key(cell, store.Runtime()) for cell in plan]
    assert keys == [key for _, key in Outcome.read(FORMAT_1 / "sweep").runs]


def test_a_stored_checkpoint_goes_on_to_the_stored_result():
    stored, cpu, results = Outcome.read(FORMAT_1 / "sweep"), torch.device("cpu"), []
    key, experiment = (
        stored.runs[-1][1],
        read_toml(FORMAT_1 / "scenario.toml").plan()[-1].experiment,
    )
    checkpoint = stored.store.load_checkpoint(key, cpu)
    assert len(checkpoint["history"]) == 4
    listener = Listener(on_result=lambda _, r: results.append(r), resume=lambda _: checkpoint)
    local.run_all([experiment], cpu, listener)
    torch.testing.assert_close(results[0].parameters, stored.store.load(key).parameters)
