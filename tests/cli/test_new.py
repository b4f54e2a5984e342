"""A new study, and what its report says of where it came from."""

import json
import runpy
import shutil
import subprocess
from html import unescape
from importlib.metadata import version
from pathlib import Path

import pytest
import torch

import fedpoison as fp
from fedpoison.reports import papers
from fedpoison.settings.plugins.digests import as_json


@pytest.mark.long
def test_a_new_study_passes_its_tests_and_its_report_tells_its_origin(cli):
    assert cli("new", "my study").exit_code == 0
    tests = runpy.run_path(Path("my study/test_study.py").resolve())
    for name in (name for name in tests if name.startswith("test_")):
        tests[name]()
    assert cli("compare", "my study/study.toml", "--set", "rounds=2", "--jobs", 1).exit_code == 0
    assert cli("report", "results/study").exit_code == 0
    page = unescape(Path("results/study/report.html").read_text())
    assert "fedpoison compare 'my study/study.toml' --set rounds=2 --jobs 1" in page
    assert torch.__version__.partition("+")[0] in page
    cited = Path("results/study/references.bib").read_text()
    for title in ("A Little Is Enough", "Towards Optimal Statistical Rates"):
        assert title.lower() in cited.lower()
        assert title.lower() in page.lower()
    assert "Machine Learning with Adversaries" not in cited


def test_the_command_tells_its_version(cli):
    assert cli("--version").output.strip() == version("fedpoison")


def test_a_new_study_replaces_nothing(cli):
    Path("rule.py").write_text("mine")
    result = cli("new", ".")
    assert (result.exit_code, [*Path().iterdir()]) == (2, [Path("rule.py")])
    assert "rule.py is there already" in result.output


def test_the_links_of_a_chain_and_a_backdoor_s_parts_are_cited():
    experiment = fp.Experiment(
        data="mnist",
        model="mlp",
        sources=9,
        local={"proximal": 0.1},
        optimizer={"momentum": 0.9},
        send="clip+top-k",
        strategy="nnm+cwtm",
        attack="backdoor(training=masked)",
    )
    found = {name for _, names in papers.cited([json.loads(as_json(experiment))]) for name in names}
    assert found - {"backdoor", "fedpoison"} == {
        "mnist",
        "local",
        "proximal",
        "top-k",
        "nnm",
        "cwtm",
        "masked",
    }


@pytest.mark.skipif(not shutil.which("bibtex"), reason="needs LaTeX")
def test_bibtex_and_latex_take_every_entry(tmp_path):
    (tmp_path / "all.bib").write_text("\n".join(paper.bibtex() for paper in papers.every()))
    body = r"\nocite{*}\bibliographystyle{plain}\bibliography{all}"
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    )
    latex = ["pdflatex", "-interaction", "nonstopmode", "a"]
    for command in (latex, ["bibtex", "a"], latex):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "a.bbl").read_text().count(r"\bibitem") == len(papers.every())
