"""Tables and figures that can go into a paper as they are."""

import re
import shutil
import subprocess
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import fedpoison as fp
from fedpoison.comparison import boards, scores, significance
from fedpoison.reports import latex, style
from fedpoison.reports.tables import Table
from fedpoison.strategies import CwTM

pytestmark = pytest.mark.long

TASK = {
    "data": {"name": "linear", "size": 120, "dim": 6, "noise": 0.5},
    "model": "linear",
    "sources": 12,
    "poisons": 2,
    "rounds": 5,
    "average_last": 1,
}
NEEDS_LATEX = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("board")
    rules, attacks = {"Wałęsa": CwTM(), "Median": "cwmed"}, ["ipm", {"Noise": "gaussian"}]
    fp.compare(TASK, rules, attacks, seeds=3, jobs=1, out=out, device="cpu")
    return out


@pytest.mark.parametrize("seed", range(5))
def test_p_values_are_scipy_s_after_holm_s_steps(seed):
    values = pd.DataFrame(np.random.default_rng(seed).normal(size=(6, 4)) + np.arange(4))
    pairs = [*combinations(range(4), 2)]
    plain = {pair: stats.ttest_rel(values[pair[0]], values[pair[1]]).pvalue for pair in pairs}
    found, running = significance.holm(values), 0
    for done, pair in enumerate(sorted(pairs, key=plain.get)):
        running = max(running, min(1, plain[pair] * (len(pairs) - done)))
        assert found.loc[pair] == found.loc[pair[::-1]] == pytest.approx(running)


def bold(accuracies):
    runs = pd.DataFrame(
        {"strategy": rule, "attack": "a", "seed": seed, "status": "unconverged", "accuracy": value}
        for rule, values in accuracies.items()
        for seed, value in enumerate(values)
    )
    table = boards.table(scores.leaderboard(runs, "accuracy", []), "accuracy", [], [])
    return {table.rows[row][0] for row, column in table.strong if column == 1}


def test_bold_is_what_the_test_does_not_separate_from_the_best():
    best = np.array([0.9, 0.8, 0.85, 0.95])
    noisy, steady = best - [0.2, -0.1, 0.1, 0], best - [0.02, 0.021, 0.019, 0.02]
    assert bold({"best": best, "noisy": noisy, "steady": steady}) == {"best", "noisy"}
    assert bold({"a": [0.9191], "b": [0.9189], "c": [0.917]}) == {"a", "b"}


def test_a_study_has_one_table_and_marks_what_cannot_run(cli):
    given = "--strategy", "Ours=cwtm,bulyan", "--attack", "ipm,gaussian", "--seeds", 1, "--jobs", 1
    swept = "--set", "poisons=[10%,40%]", "--set", "data.heterogeneity=[0,1]", "--set", "rounds=2"
    outcome = cli("compare", *given, *swept, "--set", "data.dim=4", "--out", "out")
    assert outcome.exit_code == 0
    assert outcome.output.count("error, against the worst attack") == 1
    assert "by what the attackers know" not in outcome.output
    assert "Cannot run: bulyan needs n ≥ 4f + 3" in outcome.output
    (ours,), (bulyan,) = (
        re.findall(rf"^ {r} .*", outcome.output, re.M) for r in ("Ours", "bulyan")
    )
    board = pd.read_csv("out/leaderboard.csv").query("strategy == 'Ours'")
    worst = board.groupby(["poisons", "data.heterogeneity"])["mean"].max()
    *cells, seconds = map(float, ours.split()[1:])
    assert cells == pytest.approx(worst.tolist(), abs=5e-4)
    assert seconds == pytest.approx(board["rule_seconds"].mean(), rel=0.06)
    assert bulyan.count("cannot run") == 2

    turned = cli("report", "out", "--rows", "attack,poisons", "--columns", "strategy").output
    assert re.search(r"^ gaussian, 40% attackers .*cannot run", turned, re.M)
    assert "\n seconds a round " in turned
    assert "Choices" in cli("report", "out", "--rows", "batch").output


def test_a_comparison_in_which_no_rule_can_run_is_refused():
    with pytest.raises(fp.ConfigError, match="4f"):
        fp.compare(TASK | {"poisons": 5}, "bulyan", "ipm")


def test_a_rule_has_one_look_and_a_band_is_the_table_s_interval(folder):
    figures = fp.load(folder).figures
    looks = {
        (line.get_label(), line.get_color(), line.get_marker())
        for figure in figures.values()
        for axes in figure.axes
        for line in axes.lines
        if line.get_label() in ("Wałęsa", "Median")
    }
    assert [len({look[part] for look in looks}) for part in range(3)] == [2] * 3
    assert len(looks) == 2
    (axes,) = (axes for axes in figures["curves"].axes if axes.get_title() == "ipm")
    band = axes.collections[0].get_paths()[0].vertices
    cell = pd.read_csv(folder / "leaderboard.csv").query("attack == 'ipm'").iloc[0]
    assert sorted({*band[band[:, 0] == 5, 1]}) == pytest.approx([cell["low"], cell["high"]])


def test_figures_fit_a_page_and_each_has_its_caption(folder):
    figures, page = fp.load(folder).figures, (folder / "report.html").read_text()
    for name, figure in figures.items():
        assert figure.get_figwidth() in (style.COLUMN, style.PAGE)
        assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
        assert f"<figcaption><b>{name}.</b>" in page
    assert {axes.get_ylabel() for axes in figures["weight"].axes} == {"attackers' weight", "shift"}
    assert all("±" in text.get_text() for text in figures["heat-map"].axes[0].texts)


def test_a_folder_and_a_run_show_a_summary_in_a_notebook(folder):
    stored = fp.load(folder)
    assert '<th scope="row">Wałęsa</th>' in stored._repr_html_()
    assert f"{stored.result(0).metrics['error']:.4g}" in stored.result(0)._repr_html_()


@NEEDS_LATEX
def test_a_pdf_has_its_fonts_and_no_title(cli):
    cli("run", "quickstart", "--quick", "--set", "rounds=2", "--jobs", 1, "--out", "out")
    assert "Changed" not in subprocess.check_output(["pdftotext", "out/figure.pdf", "-"], text=True)
    fonts = subprocess.check_output(["pdffonts", "out/figure.pdf"], text=True).splitlines()[2:]
    assert {tuple(font.split()[2:5:2]) for font in fonts} == {("TrueType", "yes")}


def test_a_board_of_two_rules_is_one_tabular():
    header = ["strategy", *(f"persistent(direction={way})" for way in "abcdefgh")]
    rows = [[rule, *["0.919 ± 0.012"] * 8] for rule in ("clean mean", "cwtm", "Ours")]
    text = Table("", header, rows, {(2, 8)}, may_turn=True).latex()
    assert text.count(r"\begin{tabular}") == 1
    assert re.search(r"push h & [^&]* & [^&]* & \\textbf", text)


@NEEDS_LATEX
def test_any_letter_compiles(tmp_path):
    blocks = range(0x21, 0x500), range(0x1E00, 0x1F00), range(0x2010, 0x2300), range(0x4E00, 0x4E04)
    letters = (chr(code) for block in blocks for code in block if chr(code).isprintable())
    body = "\n\n".join(latex.escaped(f"a{letter}b") for letter in letters)
    page = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(page)
    done = subprocess.run(
        ["pdflatex", "-interaction", "nonstopmode", "paper"], cwd=tmp_path, capture_output=True
    )
    assert not done.returncode, re.findall(rb"\nl\.\d+ (.*)", done.stdout)
