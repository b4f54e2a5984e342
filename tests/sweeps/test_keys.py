"""A run's key goes by what it means, and a folder shows only what is known to be right."""

import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest

import fedpoison as fp
from fedpoison.strategies import Mean
from fedpoison.sweeps import Sweep
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.store.runs import Runtime, Store

TASK = """
data = "linear(size=60, dim=3)"
model = "linear"
sources = 8
poisons = 2
strategy = "cwtm"
attack = "ipm"
rounds = 3
"""
OPTIONS = ["--out", "out", "--jobs", 1]
SCRIPT = """
from matplotlib.figure import Figure
from fedpoison.sweeps import Scenario, Sweep
def scenario(quick):
    settings = {"data": "linear(size=60, dim=3)", "model": "linear"}
    sweep = Sweep(settings=settings, axes={"rounds": [2, 3]})
    return Scenario(panels=[sweep], draw=lambda runs: Figure(figsize=(2, 1)))
"""


@pytest.fixture
def trained(tmp_path):
    """How many runs some settings add to one folder."""

    def train(**changes):
        settings = {"data": "linear(size=60, dim=3)", "model": "linear", "sources": 8, "rounds": 3}
        plan = Sweep(settings=settings | changes).plan()
        return len(run_cells(plan, Store(tmp_path), Runtime(), 1).attempted)

    return train


def test_another_spelling_is_the_same_run(trained):
    assert trained(strategy="cwtm", attack="ipm", poisons=2) == 1
    assert trained(strategy="CwTM(f=2)", attack="ipm(scale=2)", poisons="20%", average_last=1) == 0


def test_a_changed_default_is_another_run(trained, monkeypatch):
    assert trained(strategy=Mean, partition="iid(spread=3)") == 1
    with monkeypatch.context() as patch:
        patch.setattr(Mean.model_fields["weighted"], "default", True)
        Mean.model_rebuild(force=True)
        again = trained(strategy=Mean(weighted=True), partition="iid(spread=3)")
    Mean.model_rebuild(force=True)
    assert again == 1


def test_what_is_only_measured_trains_again_only_if_the_record_lacks_it(trained):
    def size(outputs, labels):
        return outputs.abs().mean()

    assert trained(trace=True, diagnostics=True, metrics=[size]) == 1
    assert trained() == trained(diagnostics=False) == trained(metrics=[size]) == 0
    assert trained(metrics={"size": lambda outputs, labels: 0}) == 1
    assert trained(trace=True) == 0


def test_run_finds_what_compare_has_stored_and_keeps_none_of_its_reports(cli):
    Path("s.toml").write_text(TASK)
    cli("compare", "s.toml", "--rate", 0.1, "--set", "validation=5", *OPTIONS)
    Path("out/curves.png").write_bytes(b"the user's own")
    printed = cli("run", "s.toml", "--set", "validation=5", "--set", "optimizer.lr=0.1", *OPTIONS)
    assert "Trained 0 runs, and found 1 stored" in printed.output
    written = printed.output.partition("Wrote to out:")[2].split()
    assert {path.name for path in Path("out").glob("*.*")} == {"index.json", *written}
    assert Path("out/earlier/curves.png").read_bytes() == b"the user's own"


@pytest.mark.parametrize("command", ["run", "compare"])
def test_a_cell_that_lacks_a_seed_has_no_mean(cli, command):
    Path("s.toml").write_text(TASK + "seeds = 3")
    cli(command, "s.toml", *OPTIONS)
    runs = fp.load("out").table
    Path("out/runs", runs["run"].iloc[-1] + ".npz").unlink()
    printed = cli("report", "out").output
    assert "1/3 missing" in printed
    left = runs[runs["run"].isin(runs["run"][len(runs) // 3 - 1 :: len(runs) // 3][:2])]
    assert f"{left['error'].mean():.3f}" not in printed


def test_report_leaves_the_figure_that_a_script_drew(cli):
    Path("figure3.py").write_text(SCRIPT)  # named as one of ours is
    cli("run", "figure3.py", *OPTIONS)
    drawn = Path("out/figure.png").read_bytes()
    for options in ([], ["--along", "round"]):
        assert cli("report", "out", *options).exit_code == 0
        assert Path("out/figure.png").read_bytes() == drawn
    assert Path("out/plot.png").exists()


@pytest.mark.parametrize(
    "line",
    [
        'data = "table(path=t.csv, label=y)"',
        'data = { name = "table(label=y)", path = "t.csv" }',
        'attack = "takeover(target=model.csv)"',
        'attack = "optimal+mine.py:Mine(scale=2)"',
        'strategy = "bucketing(size=1)+mine.py:Own"',
        'attack = "optimal(attack=mine.py:Mine)"',
    ],
)
def test_a_path_in_brackets_is_the_scenario_s(cli, line):
    (folder := Path("my study, (new)")).mkdir()
    rows = [[i % 7, i * i % 11, i % 5 + 0.5] for i in range(40)]
    pd.DataFrame(rows, columns=["a", "b", "y"]).to_csv(folder / "t.csv", index=False)
    (folder / "model.csv").write_text("1\n2\n3\n")
    (folder / "mine.py").write_text(
        "from fedpoison.clients import IPM\nfrom fedpoison.strategies import Mean\n"
        "class Mine(IPM): pass\nclass Own(Mean): pass"
    )
    kept = [own for own in TASK.splitlines() if own.split(" =")[0] != line.split(" =")[0]]
    (folder / "s.toml").write_text("\n".join([*kept, line]).replace("cwtm", "geomed"))
    outcome = cli("run", folder / "s.toml", "--dry-run")
    assert outcome.exit_code == 0, outcome.output


def test_a_folder_that_cannot_be_written_is_refused_before_training(cli, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    Path("s.toml").write_text(TASK)
    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # the superuser may write anywhere
    outcome = cli("run", "s.toml", *OPTIONS)
    assert (outcome.exit_code, list(Path("out/runs").iterdir())) == (2, [])
    assert "cannot write to the folder" in outcome.output


def test_two_commands_that_find_one_damaged_run_lose_nothing(trained, tmp_path):
    trained()
    (path,) = tmp_path.glob("runs/*.npz")
    shutil.copy(path, whole := tmp_path / "whole")
    path.write_bytes(b"cut short")
    stores = [Store(tmp_path) for _ in range(3)]
    with pytest.warns(UserWarning, match="damaged"):
        assert not any([store.holds(path.stem) for store in stores])  # noqa: C419
    with pytest.warns(UserWarning, match="set aside"):
        stores[0].set_aside_damaged(path.stem)
    stores[1].set_aside_damaged(path.stem)  # while the first trains
    shutil.copy(whole, path)
    stores[2].set_aside_damaged(path.stem)  # once the first has finished
    assert path.read_bytes() == whole.read_bytes()
    assert [own.read_bytes() for own in tmp_path.glob("runs/*.damaged*")] == [b"cut short"]


def test_a_checkpoint_is_not_resumed_past_an_edit_to_what_it_read(cli, monkeypatch):
    Path("mine.py").write_text(
        "import os\nfrom fedpoison.clients import Attack\nclass Mine(Attack):\n"
        "    def gradients(self, view):\n"
        "        if view.round == 3 and os.path.exists('stop'): raise KeyboardInterrupt\n"
        "        return view.parameters + int(open('size').read())"
    )
    Path("s.toml").write_text(TASK.replace("ipm", "mine.py:Mine").replace("cwtm", "mean"))
    monkeypatch.setenv("FEDPOISON_CHECKPOINT_SECONDS", "0")
    Path("size").write_text("1")
    Path("stop").touch()
    assert cli("run", "s.toml", *OPTIONS).exit_code == 130
    assert list(Path("out/runs").glob("*.checkpoint"))
    Path("stop").unlink()
    Path("size").write_text("9")
    cli("run", "s.toml", *OPTIONS)
    cli("run", "s.toml", "--out", "new", "--jobs", 1)
    assert fp.load("out").table["error"][0] == fp.load("new").table["error"][0]
