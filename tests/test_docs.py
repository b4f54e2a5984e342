"""The manual's code and commands run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import fedpoison as fp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_examples_run(page, cli):
    """A block that opens with a file's name is that file. `console` blocks take too long."""
    names = {"__name__": "__main__"}  # a block may go on from the one before
    for language, code in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
        if name := re.match(r"# (\w+\.\w+)\n", code):
            Path(name[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "sh":
            for command in re.findall(r"^fedpoison (.*)", code, re.MULTILINE):
                words = shlex.split(command, comments=True)
                result = cli(*words, *["--jobs", 1] * (words[0] in ("run", "compare", "audit")))
                assert result.exit_code == 0, result.output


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
