"""No finished work is lost, and nothing stale is used."""

import errno
import os
import random
import re
import signal
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fedpoison.clients import Attack
from fedpoison.rounds.round import Rounds
from fedpoison.support.files import atomic
from fedpoison.sweeps.execute import worker
from fedpoison.sweeps.execute.runner import run_cells
from fedpoison.sweeps.plan.sweep import Cell
from fedpoison.sweeps.store import description
from fedpoison.sweeps.store.runs import Runtime, Store

SCENARIO = f"""
data = {{ name = "logistic", size = 200, dim = 6 }}
model = {{ name = "mlp", width = 4 }}
sources = 8
poisons = 2
sampled = 6
batch = 5
momentum = 0.5
optimizer = {{ name = "adam", lr = 0.01, schedule = "appendix-g" }}
rounds = 100
seeds = 3

[sweep]
strategy = ["bucketing+centered-clipping"]
attack = ["gaussian", "label-flip", "{Path(__file__).parents[2] / "examples/attacks.py"}:Replay"]
"""


def start(folder, out):
    command = [sys.executable, "-m", "fedpoison", "run", "s.toml", "--jobs", "1", "--out", out]
    environment = {**os.environ, "FEDPOISON_CHECKPOINT_SECONDS": "0.005"}
    # A background job ignores Ctrl-C, and so would its children.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, preexec_fn=heed
    )


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/*.npz")}


def assert_same_runs(first, second):
    assert (first / "results.csv").read_bytes() == (second / "results.csv").read_bytes()
    for path in first.glob("runs/*.npz"):
        one, other = (dict(np.load(p), rule_seconds=0) for p in (path, second / "runs" / path.name))
        np.testing.assert_equal(one, other)


@pytest.fixture(params=["", "local = { steps = 2, schedule = 'cosine' }"], ids=["plain", "local"])
def folder(tmp_path, request):
    """Holds the scenario and, from two commands that ran it at once, `whole`."""
    folder = tmp_path
    (folder / "s.toml").write_text(request.param + SCENARIO)
    commands = [start(folder, "whole") for _ in range(2)]
    assert [command.wait() for command in commands] == [0, 0]
    return folder


@pytest.mark.slow
def test_a_sweep_killed_ten_times_ends_as_one_never_stopped(folder):
    chance, out, resumed = random.Random(0), folder / "killed", 0
    for turn in range(10):
        finished, command = stamps(out), start(folder, out)
        runs = out / "runs"
        before = runs.stat().st_mtime_ns if turn else None
        while command.poll() is None and not (runs.exists() and runs.stat().st_mtime_ns != before):
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.3))
        command.send_signal(signal.SIGINT if turn == 5 else signal.SIGKILL)
        assert command.wait() == (130 if turn == 5 else -signal.SIGKILL)
        assert finished.items() <= stamps(out).items()
        resumed += any(out.glob("runs/*.checkpoint"))
    assert start(folder, out).wait() == 0
    assert resumed >= 3
    assert not any(out.glob("runs/*.checkpoint"))
    assert_same_runs(folder / "whole", out)


def test_a_run_goes_on_from_its_checkpoint(small, tmp_path, monkeypatch):
    def crashing(rounds, round, real=Rounds.play):
        played.append(round)
        assert len(played) != 12
        return real(rounds, round)

    played = []
    monkeypatch.setattr(Rounds, "play", crashing)
    monkeypatch.setenv("FEDPOISON_CHECKPOINT_SECONDS", "0")
    cells = [Cell({"seed": 0}, small(attack="gaussian"))]
    assert run_cells(cells, Store(tmp_path), Runtime(), 1).failures
    assert not run_cells(cells, Store(tmp_path), Runtime(), 1).failures
    assert played == [*range(1, 13), *range(12, 21)]


@pytest.mark.parametrize(("seconds", "kept"), [(61, True), (59, False)])
def test_a_first_round_of_over_a_minute_is_kept(small, tmp_path, monkeypatch, seconds, kept):
    def slow(rounds, round, real=Rounds.play):
        assert round == 1
        clock.append(seconds)
        return real(rounds, round)

    clock = [0]
    monkeypatch.setattr(Rounds, "play", slow)
    monkeypatch.setattr(worker, "time", SimpleNamespace(monotonic=lambda: clock[-1]))
    assert run_cells([Cell({"seed": 0}, small())], Store(tmp_path), Runtime(), 1).failures
    assert any(tmp_path.glob("runs/*.checkpoint")) == kept


def test_a_full_disk_is_one_message_and_loses_no_finished_run(cli, monkeypatch):
    def fsync(file, real=os.fsync):
        if len(stamps(Path("out"))) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(file)

    Path("s.toml").write_text(SCENARIO.replace("rounds = 100", "rounds = 2"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        outcome = cli("run", "s.toml", "--out", "out", "--jobs", 1)
    finished = stamps(Path("out"))
    assert outcome.exit_code == 1
    assert re.search(r"No space left on device: '.*out/runs/\w+\.npz'", outcome.output)
    assert set(Path("out/runs").iterdir()) == set(finished)
    assert "7 missing" in cli("report", "out").output
    assert cli("run", "s.toml", "--out", "out", "--jobs", 1).exit_code == 0
    assert finished.items() < stamps(Path("out")).items()


def test_a_key_follows_parameters_weights_and_a_notebook_s_code(small):
    def key(**changes):
        return description.key(
            description.described(small(**{"attack": "ipm"} | changes), None, {})
        )

    def notebook(constant="2", blank_lines=0):
        text = "\n" * blank_lines + f"SCALE = {constant}\nclass Mine(Attack):\n"
        text += "    def gradients(self, view): return SCALE * view.parameters"
        exec(text, scope := {"Attack": Attack, "__name__": "cell"})
        return scope["Mine"]()

    assert (
        key(attack=notebook()) == key(attack=notebook(blank_lines=3)) != key(attack=notebook("3"))
    )
    assert (
        key() == key(attack={"name": "IPM", "scale": 2}) != key(attack={"name": "ipm", "scale": 3})
    )
    module = torch.nn.Linear(12, 1)
    before = key(model=module)
    assert key(model=module) == before
    module.bias.data += 1
    assert key(model=module) != before


def test_a_folder_of_the_user_s_own_is_not_written_over(cli):
    Path("s.toml").write_text(SCENARIO)
    Path("paper/runs/tensorboard").mkdir(parents=True)
    for name in ("table.tex", "index.json"):
        Path("paper", name).write_text("mine")
        outcome = cli("run", "s.toml", "--out", "paper")
        assert outcome.exit_code == 2
        assert f"its {name} would be replaced" in outcome.output
        assert Path("paper", name).read_text() == "mine"


def test_what_a_killed_worker_was_writing_is_removed(small, tmp_path):
    (runs := tmp_path / "runs").mkdir()
    program = "import os, sys, pathlib, fedpoison.support.files as f\n"
    program += "with f.atomic(pathlib.Path(sys.argv[1])): os._exit(0)"
    subprocess.run([sys.executable, "-c", program, runs / "any.npz"], check=True)
    with atomic(runs / "other.npz"):
        assert len(list(runs.glob("*.partial"))) == 2
        run_cells([Cell({}, small())], Store(tmp_path), Runtime(), 1)
        assert len(list(runs.glob("*.partial"))) == 1


def test_no_flipped_bit_gives_a_traceback_or_another_result(small, tmp_path):
    cell = Cell({}, small(rounds=2))
    ((_, key),) = run_cells([cell], Store(tmp_path), Runtime(), 1).runs
    path, whole = tmp_path / f"runs/{key}.npz", Store(tmp_path).load(key)
    content, chance = path.read_bytes(), random.Random(0)
    for place in [*range(80), *range(80, len(content), 23), *range(-250, 0)]:
        flipped = bytearray(content)
        flipped[place] ^= 1 << chance.randrange(8)
        path.write_bytes(flipped)
        with warnings.catch_warnings(record=True, action="always") as said:
            if (store := Store(tmp_path)).holds(key):  # as for a bit of the file's date
                assert torch.equal(store.load(key).parameters, whole.parameters)
            else:
                assert "is damaged" in str(said[0].message)


@pytest.mark.parametrize("kind", ["npz", "checkpoint"])
def test_a_damaged_file_is_set_aside_and_its_run_is_done_again(cli, kind):
    Path("s.toml").write_text(SCENARIO.replace("rounds = 100", "rounds = 2"))
    command = ["run", "s.toml", "--out", "out", "--jobs", 1, "--set", "seeds=1"]
    cli(*command)
    table, path = Path("out/results.csv").read_bytes(), min(stamps(Path("out")))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.unlink()
    damaged = content if kind == "npz" else bytes(5000)
    path.with_suffix(f".{kind}").write_bytes(damaged)
    assert "1 missing" in cli("report", "out").output
    outcome = cli(*command)
    assert f"warning: {path.with_suffix('.' + kind)} is damaged" in outcome.output
    assert "Trained 1 run," in outcome.output
    assert path.with_suffix(f".{kind}.damaged").read_bytes() == damaged
    assert Path("out/results.csv").read_bytes() == table
