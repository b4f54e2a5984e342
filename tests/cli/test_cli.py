import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fedpoison as fp
from fedpoison.settings import parsing

SCENARIO = """\
data = { name = "linear", size = 60, dim = 8 }
model = "linear"
strategy = "cwtm"
attack = "antimodel"
rounds = 15
seeds = 2

[sweep]
"model.dim" = [2, 8]
poisons = [0, 3]
"""
DRIFT = """\
from fedpoison.clients import Attack, Knowledge

class Drift(Attack):
    knows = Knowledge.HONEST_GRADIENTS
    scale: float = 3.0

    def gradients(self, view):
        return -self.scale * view.honest.mean()
"""


@pytest.fixture
def run(cli):
    """Runs a scenario file, and gives the command's outcome and its table."""

    def run(*options, text=SCENARIO, out="out", jobs=1):
        Path("s.toml").write_bytes(text.encode())
        outcome = cli("run", "s.toml", "--out", out, "--jobs", jobs, "--device", "cpu", *options)
        written = Path(out, "results.csv")
        return outcome, pd.read_csv(written) if written.exists() else None

    return run


def test_a_sweep_writes_a_row_for_each_run_and_its_figures(run):
    outcome, table = run()
    assert outcome.exit_code == 0
    assert list(table)[:5] == ["model.dim", "poisons", "seed", "status", "error"]
    assert len(table) == 8
    alone = fp.Experiment(
        data={"name": "linear", "size": 60, "dim": 8},
        model="linear",
        strategy="cwtm",
        attack="antimodel",
        poisons=3,
        rounds=15,
        seed=1,
    )
    assert table["error"].iloc[-1] == pytest.approx(fp.run(alone).metrics["error"])
    assert Path("out/figure.png").read_bytes().startswith(b"\x89PNG")
    assert Path("out/figure.pdf").read_bytes().startswith(b"%PDF")


def test_a_changed_setting_is_named_in_the_reports(run, cli):
    run("--set", "strategy=cwmed")
    assert "Changed from the scenario: strategy=cwmed" in cli("report", "out").output
    assert "strategy=cwmed" in Path("out/report.html").read_text()


def test_a_new_list_for_a_swept_key_speaks_for_itself(run):
    outcome, _ = run("--set", "model.dim=[2,4]", "--set", "poisons=3", "--set", "rounds=[1,2]")
    assert "Changed from the scenario: poisons=3, rounds=[1,2]\n" in outcome.output


def test_a_list_that_is_one_value_of_a_swept_key_is_named(run):
    text = SCENARIO.replace("poisons = [0, 3]", "poisons = [3]\nattack_rounds = [[1], [2]]")
    outcome, _ = run("--set", "attack_rounds=[3,4]", text=text)
    assert "Changed from the scenario: attack_rounds=[3,4]\n" in outcome.output


@pytest.mark.long
def test_jobs_do_not_change_a_result_even_of_a_plug_in(run):
    Path("drift.py").write_text(DRIFT)
    for jobs in (1, 2):
        options = ["--set", "attack=[antimodel,drift.py:Drift]", "--set", "sources=[none,7]"]
        assert run(*options, out=f"out{jobs}", jobs=jobs)[0].exit_code == 0
    assert Path("out1/results.csv").read_bytes() == Path("out2/results.csv").read_bytes()


def test_only_missing_or_changed_runs_are_done_again(run):
    def stored():
        return {path: path.stat().st_mtime_ns for path in Path("out/runs").iterdir()}

    Path("drift.py").write_text(DRIFT)
    run("--set", "attack=drift.py:Drift")
    before = stored()
    _, table = run("--set", "attack=drift.py:Drift", "--set", "seeds=3")
    assert before.items() < stored().items()
    assert len(stored()) == len(table) == 12

    Path("drift.py").write_text(DRIFT.replace("-self.scale", "self.scale"))
    _, changed = run("--set", "attack=drift.py:Drift", "--set", "seeds=3")
    assert ((changed["error"] != table["error"]) == (table["poisons"] > 0)).all()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SCENARIO.replace("\n", "\r\n"),
        SCENARIO.upper(),
        SCENARIO.replace('"model.dim"', "model.dim"),
        "# A title\n\n" + SCENARIO.replace("\n", "  \n\n\t"),
    ],
    ids=["windows", "capitals", "unquoted", "spacing"],
)
def test_a_file_as_people_type_it_gives_the_same_table(run, text):
    pd.testing.assert_frame_equal(run(text=text)[1], run()[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "round=3"], "Did you mean 'rounds'"),
        (["--set", "strategy=cwtn"], "Did you mean 'cwtm'"),
        (["--set", "poisons=[0,60]"], "2f < n"),
        (["--set", "model.dim=[2,9]"], "more than the data's 8"),
        (["--set", "poisons=-1"], "greater than or equal to 0"),
        (["--set", "poisons=[]"], "has no values"),
        (["--set", "seeds=0"], "seeds must be"),
        (["--set", "seeds=1000000000"], "the limit is"),
        (["--set", "data.size=10000000000000"], "GB of memory"),
        (["--set", "attack=absent.py:Drift"], "cannot read absent.py"),
        (["--set", "poisons"], "KEY=VALUE"),
        (["--engine", "flwr"], "Did you mean 'flower'"),
        (["--device", "cuda:99"], "is not there"),
        (["--quick"], "--quick is for"),
        (["--set", "seeds=[1,1]"], "seed 1 is given twice"),
        (["--set", "poisons=[3,3.0]"], "poisons 3.0 is given twice"),
        (["--set", "start=untraned"], "unknown start 'untraned'"),
        (["--set", "data.size=" + "9" * 400], "at most 1e+15, not a number of over 30 digits"),
        (["--set", "data.size=" + "9" * 5000], "'size'"),
        (["--set", "seeds=" + "9" * 400], "the limit is"),
        (["--set", "optimizer.lr=" + "9" * 400], "'lr'"),
        (["--set", "strategy=" + "nnm+" * 1000 + "cwtm"], "at most 16 links"),
        (["--set", "strategy=" + "nnm(f=1)+" * 1000 + "cwtm"], "at most 16 links"),
        (["--set", "strategy=" + "nnm(then=" * 2000 + "cwtm" + ")" * 2000], "at most 32 deep"),
        (["--set", "rounds=" + "[" * 2000 + "]" * 2000], "at most 32 deep"),
        (["--set", "data={" + "a." * 2000 + "b=1}"], "at most 32 deep"),
        (["--set", "data" + ".a" * 2000 + "=1"], "at most 32 deep"),
        (["--threads", 10**12], "threads must be from 1 to 1,024"),
        (["--set", "strategy=centered-clipping(iterations=1e12)"], "equal to 10000"),
        (["--set", "strategy=dnc(iterations=1e12)"], "equal to 10000"),
        (["--set", "strategy=fltrust(data=1e12)"], "GB of memory"),
        (["--set", "validation=1e12"], "GB of memory"),
        (["--set", "optimizer.lr=1e300"], "the largest float32"),
        (["--set", "strategy=cwtm(f=1,f=2)"], "'f' is given twice"),
        (["--set", "strategy=nnm(then=krum)+cwtm"], "both by + and by then="),
        (["--set", "ridge=1e300/sqrt(n)"], "the largest float32"),
        (["--set", "ridge=1e300"], "the largest float32"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_input_gets_one_message_before_any_training(run, options, message):
    outcome, _ = run(*options)
    assert outcome.exit_code == 2
    assert message in outcome.output
    assert outcome.output.count("\n") == 1
    assert len(outcome.output) < 600
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "line",
    [
        "start = " + "[" * 2000 + "]" * 2000,
        "start = " + "{a=" * 2000 + "1" + "}" * 2000,
        "a." * 2000 + "b = 1",
        '"' + "data." * 2000 + 'b" = [1]',
    ],
    ids=["lists", "tables", "dotted", "quoted"],
)
def test_a_file_that_is_nested_too_deep_gets_one_message(run, line):
    outcome, _ = run(text=SCENARIO + line)
    assert (outcome.exit_code, outcome.output.count("\n")) == (2, 1)
    assert "32 deep" in outcome.output


@pytest.mark.parametrize("seconds", ["1m", "nan", "-1"])
def test_a_bad_interval_between_checkpoints_is_named(run, monkeypatch, seconds):
    monkeypatch.setenv("FEDPOISON_CHECKPOINT_SECONDS", seconds)
    outcome, table = run()
    assert (outcome.exit_code, table) == (2, None)
    assert "FEDPOISON_CHECKPOINT_SECONDS must be a number of seconds" in outcome.output


def test_without_ray_only_what_needs_it_is_refused(run, monkeypatch):
    monkeypatch.setattr("fedpoison.engines.preflight.find_spec", lambda name: None)
    for options in (["--engine", "flower"], ["--ray", "127.0.0.1:1"]):
        assert "needs Ray, which is not installed" in run(*options)[0].output
    assert run()[0].exit_code == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("return -self", "sys.exit(0); return -self"),
        ("class Drift", "sys.exit(0)\nclass Drift"),
        ("    def gradients", "    def check(self, *_): sys.exit(0)\n    def gradients"),
    ],
    ids=["in a round", "on import", "in its check"],
)
def test_a_plug_in_that_exits_fails_its_own_runs(run, old, new):
    Path("drift.py").write_text("import sys\n" + DRIFT.replace(old, new))
    outcome, table = run("--set", "attack=[ipm,drift.py:Drift]", "--set", "poisons=3")
    assert outcome.exit_code == 1
    assert "it called sys.exit(0)" in outcome.output
    assert ((table["status"] == "failed") == (table["attack"] == "Drift")).all()


@pytest.mark.parametrize(
    ("old", "new"),
    [("return -self", "os.chdir('/'); return -self"), ("class", "os.chdir('/')\nclass")],
    ids=["in a round", "on import"],
)
def test_a_plug_in_that_changes_folder_does_not_move_the_results(run, old, new):
    Path("drift.py").write_text("import os\n" + DRIFT.replace(old, new))
    outcome, table = run("--set", "attack=drift.py:Drift")
    assert (outcome.exit_code, len(table)) == (0, 8)


def test_a_run_that_two_panels_show_counts_once(cli):
    Path("twice.py").write_text(
        "from fedpoison.sweeps import Scenario, Sweep\n"
        "def scenario(quick):\n"
        "    settings = {'data': 'linear(size=20, dim=2)', 'model': 'linear', 'rounds': 2}\n"
        "    panel = {'settings': settings, 'axes': {'model.dim': [1, 2]}}\n"
        "    return Scenario(panels=[Sweep(title=title, **panel) for title in 'ab'])\n"
    )
    assert "\n2 ran all their rounds\nTrained 2 runs" in cli("run", "twice.py", "--jobs", 1).output


def test_the_summary_tells_trained_from_stored_and_says_what_its_spread_is(run):
    run("--set", "batch=20")
    outcome, table = run("--set", "batch=20", "--set", "seeds=3")
    assert "12 ran all their rounds\nTrained 4 runs, and found 8 stored." in outcome.output
    assert "unconverged" not in outcome.output
    assert set(table["status"]) == {"unconverged"}
    files = [Path("out", name).read_text() for name in ("table.md", "table.tex", "report.html")]
    assert all("its 95" in text for text in [outcome.output, *files])


def test_two_values_with_one_name_keep_their_own_cells(run):
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "drift.py").write_text(DRIFT + f"# {folder}")
    _, table = run("--set", "attack=[a/drift.py:Drift,b/drift.py:Drift]")
    assert set(table["attack"]) == {"drift.py:Drift", "drift.py:Drift #2"}


def test_a_bad_file_or_name_is_explained(run, cli):
    assert "line 2" in run(text="rounds = 3\nmodel = linear\n")[0].output
    assert "Did you mean 'sweep'" in run(text=SCENARIO.replace("[sweep]", "[sweeps]"))[0].output
    assert "Did you mean 'figure2'" in cli("run", "figur2").output
    assert "cannot read absent.toml" in cli("run", "absent.toml").output


def test_a_failing_attack_is_reported_and_the_other_runs_finish(run):
    Path("drift.py").write_text(DRIFT.replace("honest.mean", "honest.maen"))
    outcome, table = run("--set", "attack=drift.py:Drift")
    assert outcome.exit_code == 1
    assert "drift.py, line 8" in outcome.output
    assert ((table["status"] == "failed") == (table["poisons"] > 0)).all()


def test_divergence_is_recorded_and_the_command_succeeds(run):
    outcome, table = run("--set", "strategy=mean")
    assert outcome.exit_code == 0
    assert ((table["status"] == "diverged") == (table["poisons"] > 0)).all()


@pytest.mark.parametrize("poisons", ["3", "[0,3]"])
@pytest.mark.parametrize("strategy", ["mean", "[mean,cwmed]"])
def test_any_shape_of_sweep_has_a_figure(run, strategy, poisons):
    options = [
        "--set",
        "model.dim=4",
        "--set",
        f"poisons={poisons}",
        "--set",
        f"strategy={strategy}",
    ]
    assert run(*options)[0].exit_code == 0
    assert Path("out/figure.png").stat().st_size > 10_000


def test_list_names_everything(cli):
    listed = cli("list").output
    assert all(
        name in listed for name in ("figure3", "geomed", "antimodel", "fashion-mnist", "adam")
    )


def test_help_loads_no_heavy_library():
    program = "import sys, fedpoison.cli; print({'torch', 'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("typed", ["1/sqrt(n)", "1 / sqrt(n)", "1 / SQRT ( n )"])
def test_an_amount_is_not_taken_for_a_call(typed):
    assert parsing.override(f"ridge={typed}") == ("ridge", typed)


@pytest.mark.parametrize("name", ["nnm+cwtm", "a.py:B", "/my (old) files/a.py:B", "C:/x/a.py:B"])
def test_a_call_is_a_table(name):
    assert parsing.value(f"{name}(f=1, then=a.py:C(x=1e+3))") == {
        "name": name,
        "f": 1,
        "then": {"name": "a.py:C", "x": 1000},
    }


def test_a_table_names_the_value_that_failed_and_the_one_that_is_left(run):
    Path("drift.py").write_text(DRIFT.replace("honest.mean", "honest.maen"))
    run("--set", "attack=[drift.py:Drift,ipm]", "--set", "poisons=3", "--set", "model.dim=2")
    assert "| Drift | failed |\n| ipm | " in Path("out/table.md").read_text()


def test_a_changed_index_is_called_damaged(run, cli):
    run()
    index = Path("out/index.json")
    index.write_text(index.read_text().replace('"seed": 1', '"seed": 3', 1))
    assert "index.json is damaged" in cli("report", "out").output
