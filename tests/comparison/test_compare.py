import html
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fedpoison as fp
from fedpoison.cli import comparing
from fedpoison.clients import Attack, Knowledge
from fedpoison.sweeps.store.runs import Store
from tests.spies import timeless

EXAMPLES = Path(__file__).parents[2] / "examples"
SETTINGS = {
    "data": {"name": "linear", "size": 200, "dim": 8, "noise": 0.5},
    "model": "linear",
    "sources": 10,
    "poisons": 2,
    "rounds": 15,
}
SMALL = ["--set", "rounds=4", "--seeds", 2, "--jobs", 1, "--out", "out"]
AWKWARD = r"<b>a_b & 50% | $x^2$ \c #{}~"
NAMED = f'''
from fedpoison.clients import SignFlip

class Odd(SignFlip):
    name = r"{AWKWARD}"
'''


@pytest.mark.long
def test_the_board_equals_runs_made_one_by_one():
    class Drift(Attack):
        knows = Knowledge.HONEST_GRADIENTS

        def gradients(self, view):
            return -3 * view.honest.mean()

    def errors(**changes):
        runs = (fp.Experiment(**SETTINGS | changes, seed=seed) for seed in range(3))
        curves = [fp.run(run).history["error"] for run in runs]
        return np.array([curve[curve.index > 0.8 * curve.index[-1]].mean() for curve in curves])

    board = fp.compare(SETTINGS, ["cwtm", "mean"], [Drift(), "alie"], jobs=2)
    cells = board.set_index(["strategy", "attack"])
    attacked, clean = (
        errors(strategy="cwtm", attack=Drift()),
        errors(strategy="cwtm", attack="benign"),
    )
    cell = cells.loc["cwtm", "Drift"]
    assert cell["mean"] == pytest.approx(attacked.mean())
    assert (cell["low"], cell["high"]) == pytest.approx(
        stats.ttest_1samp(attacked, 0).confidence_interval()
    )
    assert (cell["harm_low"], cell["harm_high"]) == pytest.approx(
        stats.ttest_rel(attacked, clean).confidence_interval(), rel=1e-5
    )
    assert cells.loc[("cwtm", "none"), "mean"] == pytest.approx(clean.mean())
    assert cells.loc[("clean mean", "none"), "mean"] == pytest.approx(
        errors(attack="benign").mean()
    )
    assert list(board[board["worst"]]["mean"]) == list(
        board.groupby("strategy", sort=False)["mean"].max()
    )


def test_tuning_picks_the_best_worst_case_from_one_grid(tmp_path):
    rates, radii = [0.01, 0.5, 30], [0.1, 5]
    strategies = ["cwmed", "nnm+clipmean"]
    fp.compare(SETTINGS, strategies, "ipm", seeds=1, rates=rates, radii=radii, out=tmp_path, jobs=1)
    trials, runs = (pd.read_csv(tmp_path / name) for name in ("tuning.csv", "results.csv"))
    for strategy, points in zip(strategies, (3, 6), strict=True):
        own = trials[trials["strategy"] == strategy].fillna({"radius": 0})
        worst = own.groupby(["rate", "radius"])["validation_loss"].max()
        assert len(worst) == points
        for key in runs[runs["strategy"] == strategy]["run"]:
            used = Store(tmp_path).about(key)["experiment"]
            radius = used["strategy"].get("then", {}).get("radius", 0)
            assert (used["optimizer"]["lr"], radius) == worst.idxmin()


@pytest.mark.long
def test_the_examples_run(cli):
    outcome = cli("compare", EXAMPLES / "spirals.toml", *SMALL)
    board = pd.read_csv("out/leaderboard.csv")
    assert outcome.exit_code == 0
    assert len(board) == 1 + 3 * 5
    assert board[board["strategy"] == "mean"]["harm"].nunique() > 2
    assert (
        cli(
            "compare",
            EXAMPLES / "leaderboard.toml",
            "--set",
            "poisons=12",
            "--set",
            "data=logistic",
            "--set",
            "rounds=1",
            "--attack",
            "ipm",
            "--dry-run",
        ).exit_code
        == 0
    )


@pytest.mark.long
def test_report_rebuilds_every_file_without_the_plug_in(cli):
    shutil.copy(EXAMPLES / "attacks.py", "mine.py")
    cli("compare", "--strategy", "bulyan,geomed", "--attack", "mine.py:Drift(scale=2)", *SMALL)
    made = {path: path.read_bytes() for path in Path("out").glob("*.*")}
    for path in [Path("mine.py"), *made.keys() - {Path("out/index.json")}]:
        path.unlink()
    printed = cli("report", "out").output
    assert "Drift(scale=2)" in printed
    assert "the attackers behave" in printed
    assert all(path.suffix == ".pdf" or path.read_bytes() == made[path] for path in made)
    assert "not a result folder" in cli("report", ".").output


def test_a_name_stays_text_in_every_report(tmp_path):
    exec(NAMED, scope := {"__name__": "mine"})
    fp.compare(SETTINGS, ["cwmed"], [scope["Odd"]()], seeds=2, out=tmp_path, jobs=1)
    page = (tmp_path / "report.html").read_text()
    assert "<b>a_b" not in page
    assert AWKWARD in html.unescape(page)
    assert r"\<b\>a\_b \& 50% \| \$x" in (tmp_path / "table.md").read_text()
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny"
    (tmp_path / "paper.tex").write_text(preamble + r"\input{table}\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, input=b"")
    printed = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert all(piece in printed for piece in ("<b>a", "& 50%", "$x", "#{}"))


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("import torch", "import tocrh", 6),
        ("scale: float = 3.0", "scale: float = = 3", 17),
        ("-self.scale * view.honest.mean()", "1 / 0", 20),
        ("-self.scale * view.honest.mean()", "view.parameters[1:]", 19),
        ("-self.scale * view.honest.mean()", "view.true_model", 20),
    ],
)
def test_a_faulty_plug_in_is_placed_and_the_other_cells_finish(cli, old, new, line):
    Path("mine.py").write_text((EXAMPLES / "attacks.py").read_text().replace(old, new, 1))
    outcome = cli(
        "compare",
        "--strategy",
        "cwmed",
        "--attack",
        "mine.py:Drift,ipm",
        *SMALL,
        "--seeds",
        1,
        "--jobs",
        2,
    )
    runs = pd.read_csv("out/results.csv")
    assert outcome.exit_code == 1
    assert f"mine.py, line {line}" in outcome.output
    assert ((runs["status"] == "failed") == (runs["attack"] == "Drift")).all()
    assert "‡ Without the attacks that have no result" in outcome.output


def test_a_dry_run_lists_every_fault_and_writes_nothing(cli):
    options = ["--strategy", "cwtm,krun,bulyan(f=6)", "--attack", "alie", "--dry-run", *SMALL]
    outcome = cli("compare", *options)
    assert outcome.exit_code == 2
    for part in ("6 runs to do", "Did you mean 'krum'", "f = 6 and n = 25", "Memory:", "Time:"):
        assert part in outcome.output
    assert not Path("out").exists()


def test_an_installed_package_s_attack_is_found_by_name(cli, monkeypatch, tmp_path, small):
    shutil.copy(EXAMPLES / "attacks.py", tmp_path / "their_attacks.py")
    (about := tmp_path / "theirs-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: theirs\nVersion: 1")
    (about / "entry_points.txt").write_text(
        "[fedpoison.attacks]\n" + "".join(f"{n} = their_attacks:Drift\n" for n in ("drift", "dba"))
    )
    monkeypatch.syspath_prepend(tmp_path)
    theirs, ours = (fp.run(small(attack={"name": name, "scale": 2})) for name in ("drift", "ipm"))
    assert timeless(theirs.history).equals(timeless(ours.history))
    assert "their_attacks:Drift" in cli("list", "attacks").output
    assert small(attack="dba").attack.title == "Drift"


def test_a_set_parameter_goes_to_each_attack():
    ((_, design),) = comparing.design(None, ["mean"], ["ipm,alie"], ["attack.scale=7"], 1).designs
    attacks = [cell.experiment.attack for cell in design.plan()]
    assert [attack.scale for attack in attacks if attack.title != "benign"] == [7, 7]
