"""The suite in a comparison, and the tables that tell what it found."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console
from scipy import stats

import fedpoison as fp
from fedpoison.clients import SignFlip
from fedpoison.clients.attacks.auto import Auto
from fedpoison.comparison import boards, ranking, scores
from fedpoison.reports import curves, heat_map, layout
from fedpoison.reports.tables import Table
from fedpoison.strategies import Aggregate, Rule

pytestmark = pytest.mark.long

SETTINGS = {
    "data": {"name": "linear", "size": 200, "dim": 8, "noise": 0.5},
    "model": "linear",
    "sources": 10,
    "poisons": 2,
    "rounds": 6,
}
VERSION_1 = [
    *(f"persistent(direction={way})" for way in ("unbalance", "shrink", "signs", "mean")),
    "persistent(direction=unbalance, blind=True)",
    "poisonedfl",
]
VERSION_2 = [
    "planned",
    *(f"persistent(direction={way})" for way in ("unbalance", "signs", "mean")),
    "planned(blind=True)",
    "persistent(direction=unbalance, blind=True)",
]
MINE = """
from fedpoison.strategies import Aggregate, Rule

class Lagging(Rule):
    def aggregate(self, gradients, state, context):
        median = gradients.median()
        return Aggregate(median if state is None else (state + median) / 2, median)
"""


def attacks(board):
    return [name for name in board["attack"].unique() if name != "none"]


def test_auto_is_the_default_and_each_member_runs_by_its_label():
    board = fp.compare(SETTINGS | {"average_last": 1}, "cwtm", seeds=1, jobs=1)
    assert attacks(board) == VERSION_2
    assert attacks(board[board["blind"]]) == VERSION_2[4:]
    for cell in board[board["attack"] != "none"].itertuples():
        alone = fp.run(fp.Experiment(**SETTINGS, strategy="cwtm", attack=cell.attack))
        assert cell.mean == alone.metrics["error"]
    assert attacks(fp.compare(SETTINGS | {"attack": "ipm"}, "cwtm", seeds=1, jobs=1)) == ["ipm"]


def test_the_command_names_the_attack_behind_each_worst_case_and_the_clear_leads(cli):
    Path("mine.py").write_text(MINE)
    options = ["--set", "rounds=2", "--set", "data.dim=10", "--jobs", 1, "--out", "out"]
    outcome = cli("compare", "--strategy", "mine.py:Lagging,clipmean(radius=5),cwtm", *options)
    assert outcome.exit_code == 0
    assert "auto, version 2" in outcome.output
    runs = pd.read_csv("out/results.csv").pivot(index=["strategy", "attack"], columns="seed")[
        "error"
    ]
    lines = re.findall(r"^\| (\d)\. (.+) \|$", Path("out/table.md").read_text(), re.MULTILINE)
    rows = {int(rank): line.split(" | ") for rank, line in lines}
    worst = {
        rank: runs.loc[row[0]].loc[runs.loc[row[0]].mean(axis=1).idxmax()]
        for rank, row in rows.items()
    }
    assert len(rows) == 3
    for rank, (name, _, informed, _, blind, beaten) in rows.items():
        means = runs.loc[name].mean(axis=1)
        assert (informed, blind) == (means[VERSION_2[:4]].idxmax(), means[VERSION_2[4:]].idxmax())
        later = [
            r for r in rows if r > rank and stats.ttest_rel(worst[r], worst[rank]).pvalue < 0.05
        ]
        assert beaten == ("–".join(map(str, later)) or "none")
    assert rows[1][-1] != "none"


@pytest.mark.parametrize(
    "name", ["AUTO(version=1)", {"name": "auto", "version": 1}, Auto(version=1)]
)
def test_auto_stands_beside_other_attacks_and_a_member_is_run_once(name):
    board = fp.compare(
        SETTINGS | {"rounds": 1}, "cwtm", ["PoisonedFL", name, "ipm"], seeds=1, jobs=1
    )
    assert attacks(board) == ["PoisonedFL", *VERSION_1[:-1], "ipm"]


def test_a_member_that_cannot_apply_is_skipped_by_name_with_the_reason(tmp_path):
    bounded = SETTINGS | {"poison_data": {"box": 1}}
    with pytest.warns(UserWarning, match="auto skipped") as caught:
        board = fp.compare(bounded, "cwtm", "auto(version=1)", seeds=1, jobs=1, out=tmp_path)
    assert attacks(board) == [VERSION_1[4]]
    assert sum("auto skipped" in str(warning.message) for warning in caught) == 5
    assert (
        "auto skipped poisonedfl: attack 'poisonedfl' sends" in (tmp_path / "table.md").read_text()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fp.Experiment(**SETTINGS, attack="auto"), "give it to `compare`"),
        (lambda: fp.compare(SETTINGS, "cwtm", "auto(version=9)"), "'version'"),
        (
            lambda: fp.compare(SETTINGS | {"level": "data", "local_steps": 2}, "cwtm"),
            "none of auto",
        ),
    ],
)
def test_bad_uses_name_their_cause(call, message):
    with pytest.raises(fp.ConfigError, match=message):
        call()


@pytest.mark.parametrize("setting", ["attack=none", "attack.version=1"])
def test_settings_that_name_no_attack_mean_auto(cli, setting):
    outcome = cli(
        "compare", "--strategy", "cwtm", "--set", setting, "--set", "rounds=1", "--dry-run"
    )
    assert "24 runs to do" in outcome.output


def test_a_user_s_class_does_not_displace_a_member_and_a_true_target_is_not_blind():
    class PoisonedFL(SignFlip):
        pass

    listed = [PoisonedFL, "auto(version=1)", "mpaf(target=opposite)", "mpaf"]
    board = fp.compare(SETTINGS | {"rounds": 1}, "cwtm", listed, seeds=1, jobs=1)
    assert attacks(board) == ["PoisonedFL", *VERSION_1, *listed[2:]]
    assert attacks(board[board["blind"]]) == [*VERSION_1[4:], "mpaf"]


def test_a_rule_that_fails_under_attack_is_last_and_beats_nobody(tmp_path):
    class Fragile(Rule):
        def aggregate(self, gradients, state, context):
            assert gradients.norms().max() < 100 * gradients.norms().median()
            return Aggregate(gradients.mean())

    with pytest.warns(UserWarning, match="AssertionError"):
        fp.compare(SETTINGS, [Fragile, "cwtm"], VERSION_1[:2], out=tmp_path, jobs=1)
    table = (tmp_path / "table.md").read_text()
    assert "| 2. Fragile | failed |  | none |" in table
    assert re.search(r"\| cwtm .*\*\* \|\n\| Fragile .*‡ \|", table)


def test_a_diverged_cell_is_the_worst_whatever_its_last_accuracy():
    runs = pd.DataFrame(
        {"strategy": rule, "attack": attack, "seed": seed, "status": status, "accuracy": accuracy}
        for seed in range(2)
        for rule, attack, status, accuracy in [
            ("mean", "a", "diverged", 0.6),
            ("mean", "b", "unconverged", 0.5),
            ("cwtm", "a", "unconverged", 0.4),
            ("cwtm", "b", "unconverged", 0.7),
        ]
    )
    board = scores.leaderboard(runs, "accuracy", [])
    table = boards.table(board, "accuracy", [], "missing")
    assert table.rows == [
        ["cwtm", "0.400", "0.700", "0.400"],
        ["mean", "diverged", "0.500", "diverged"],
    ]
    assert table.strong == {(0, 1), (0, 2), (0, 3)}
    assert [row[-1] for row in ranking.table(runs, board, "accuracy", "").rows] == ["2", "none"]
    shades = heat_map.draw(boards.grid(board, "accuracy"), "accuracy", False).axes[0].images[0]
    assert shades.get_array()[1, 0] == 0.4


WIDE = Table(
    "Test accuracy",
    ["strategy", "none", *VERSION_1, "optimal+alie", "worst case"],
    [["bucketing+centered-clipping", *(f"0.{i}{j}5 ± 0.100†" for j in range(9))] for i in range(9)],
    strong={(0, 1), (3, 9)},
)


@pytest.mark.parametrize(
    "preamble",
    [
        r"\documentclass{article}\usepackage{booktabs}",
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}",
    ],
)
def test_a_wide_table_fits_the_page_and_loses_no_cell(tmp_path, preamble):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    body = rf"\begin{{document}}\begin{{table}}{WIDE.latex()}\end{{table}}\end{{document}}"
    (tmp_path / "paper.tex").write_text(preamble + body)
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, input=b"")
    assert not re.search(b"Overfull|too large", log)
    printed = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert all(f"0.{i}{j}5" in printed for i in range(9) for j in range(9))


@pytest.mark.parametrize("width", [60, 80, 120, 1000])
def test_a_wide_table_keeps_its_numbers_whole_in_a_terminal(width):
    console = Console(width=width)
    with console.capture() as printed:
        console.print(*WIDE.for_terminal(width))
    assert all(cell in printed.get() for row in WIDE.rows for cell in row[1:])


def test_latex_prints_the_note_of_a_mark():
    table = Table("", ["a", "b"], [["x", "1†"]], notes=["† Some diverged.", "Other."])
    printed = [line for line in table.latex().splitlines() if not line.startswith("%")]
    assert [word in "".join(printed) for word in ("Some diverged", "Other")] == [True, False]


def test_a_run_that_ends_between_tests_puts_no_step_in_another_s_curve():
    histories = {"a": {0: 0.0, 40: 0.8}, "b": {0: 0.0, 30: 0.1}}
    runs = pd.DataFrame(
        {"run": ["a", "b"], "status": ["unconverged", "diverged"], "rounds_run": [40, 30]}
    )
    panel = layout.Panel("", runs.assign(strategy=runs["run"]), None, "strategy", "accuracy")
    drawn = curves._by_round(panel, lambda key: pd.DataFrame({"accuracy": histories[key]})).runs
    assert drawn[drawn["run"] == "a"]["accuracy"].tolist() == pytest.approx([0, 0.6, 0.8])
