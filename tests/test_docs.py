"""The manual's code and commands run, and its links lead somewhere."""

import doctest
import inspect
import re
import shlex
import warnings
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine

import fedpoison as fp
from fedpoison.cli.listing import KINDS
from fedpoison.data import Data
from fedpoison.reports import papers
from fedpoison.settings import Component
from manual import reference
from tests.public import MODULES, members_of

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
]


def the_tutorial_s_claims_hold():
    def accuracy(folder, key):
        return fp.load(f"results/{folder}").table.groupby(key)["accuracy"].mean()

    attacked, rules = accuracy("attacked", "poisons"), accuracy("own", "strategy")
    assert attacked[0] == pytest.approx(0.9, abs=0.05)
    assert attacked[0] > attacked[1] > 0.5 > 0.2 > attacked[3]
    assert attacked[0] > rules["cwtm"] > 0.5 < rules["geomed"] < attacked[0]
    assert rules.idxmax() == "Shortest"
    looked = fp.load("results/looked")
    long, short = (
        looked.result(run).trace.query("attacker").groupby("round")["weight"].sum().mean()
        for run in looked.table.query("seed == 0")["run"]
    )
    assert long < 0.05
    assert short == pytest.approx(0.25)
    worst = pd.read_csv("results/board/leaderboard.csv").query("worst").set_index("strategy")
    assert worst["mean"]["Ours"] < worst["mean"]["cwtm"]


CLAIMS = {"tutorial.md": the_tutorial_s_claims_hold}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.long
def test_a_page_s_examples_run(page, cli):
    """A block that opens with a file's name is that file. `console` blocks take too long."""
    names = {"__name__": "__main__"}  # a block may go on from the one before
    for language, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
        if name := re.match(r"[#%] (\w+\.\w+)\n", code):
            Path(name[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            for command in re.findall(r"^fedpoison (.*)", code, re.MULTILINE):
                words = shlex.split(command, comments=True)
                trains = words[0] in ("run", "compare", "audit", "recommend")
                result = cli(*words, *["--jobs", 1] * trains)
                assert result.exit_code == command.endswith("# fails"), result.output
    CLAIMS.get(page.name, lambda: None)()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


def test_every_key_is_explained():
    page = (ROOT / "docs/scenarios.md").read_text()
    assert [key for key in fp.Experiment.model_fields if f"| `{key}` |" not in page] == []


def public():
    for module in map(import_module, ["fedpoison", *(f"fedpoison.{m}" for m in MODULES.split())]):
        yield from ((name, getattr(module, name)) for name in module.__all__)


@pytest.mark.parametrize(("name", "thing"), [*public()], ids=[name for name, _ in public()])
def test_a_public_name_has_a_docstring_and_an_example_that_runs(name, thing):
    assert thing.__doc__
    for member in members_of(name, thing):
        if member in getattr(thing, "__dataclass_fields__", ()) or member in getattr(
            thing, "__annotations__", ()
        ):
            continue  # a field, which the class's docstring or a comment explains
        code = inspect.getattr_static(thing, member)
        assert member.startswith("_") or inspect.getdoc(getattr(code, "func", code)), member
    if isinstance(thing, type) and issubclass(thing, Component) and "name" in vars(thing):
        return  # the reference makes its example
    names = {"Data": Data, "torch": torch, **vars(inspect.getmodule(thing))}
    example = doctest.DocTestParser().get_doctest(thing.__doc__, names, name, None, None)
    assert example.examples
    with warnings.catch_warnings():
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


def test_the_reference_s_examples_are_settings(cli):
    load_wine(as_frame=True).frame.to_csv("wine.csv")
    for kind in KINDS.values():
        for name, component in kind.built_in().items():
            if not name.startswith(("edge-case", "femnist", "leaf")):  # which read their files
                assert type(kind.resolve(reference.example(component))) is component


def test_each_paper_is_cited_for_something_that_exists():
    names = {f"{kind.kind} {name}" for kind in KINDS.values() for name in kind.built_in()}
    uses = {use for paper in papers.every() for use in paper.uses}
    assert uses - names == {"key local", "key momentum", "key proximal", "tool fedpoison"}
    assert {name for name in names - uses if name.startswith("strategy")} == set()
