"""`python -m manual` builds the site: docs/, the reference, and the files that docs/ links to."""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import tomli_w

from manual import reference

ROOT = Path(__file__).parents[1]

_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")
_SOURCE = (".py", ".toml")


def main() -> None:
    settings = tomllib.loads((ROOT / "manual/site.toml").read_text("utf-8"))
    project = settings["project"]
    (section,) = (entry["Reference"] for entry in project["nav"] if "Reference" in entry)
    section += [{page.title: page.path} for page in reference.pages()]
    project["plugins"]["mkdocstrings"]["handlers"]["python"]["paths"] = [str(ROOT)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "zensical.toml").write_text(tomli_w.dumps(settings), "utf-8")
        shutil.copytree(ROOT / "docs", folder / "docs")
        for path, text in pages().items():
            (folder / "docs" / path).parent.mkdir(exist_ok=True)
            (folder / "docs" / path).write_text(text, "utf-8")
        build = [sys.executable, "-m", "zensical", "build", "--strict"]
        subprocess.run(build, cwd=folder, check=True)
        shutil.rmtree(ROOT / "site", ignore_errors=True)
        shutil.move(folder / "site", ROOT / "site")


def pages() -> dict[str, str]:
    """By path. A link out of docs/ leads to a page that shows the file, or a folder's files."""
    made = {page.path: page.text for page in reference.pages()}
    for page in (ROOT / "docs").glob("*.md"):
        text = page.read_text("utf-8")
        made |= {_page_of(path): _shown(path) for path in _OUTSIDE.findall(text)}
        made[page.name] = _OUTSIDE.sub(lambda link: f"]({_page_of(link[1])})", text)
    return made


def _page_of(path: str) -> str:
    return f"source/{path.replace('/', '-').replace('.', '-')}.md"


def _shown(path: str) -> str:
    inside = sorted(own for own in (ROOT / path).rglob("*") if own.suffix in _SOURCE)
    blocks = [
        f"## {own.relative_to(ROOT)}\n\n````{own.suffix[1:]}\n{own.read_text('utf-8')}````"
        for own in inside or [ROOT / path]
    ]
    return "\n\n".join([f"# {path}", *blocks])


if __name__ == "__main__":
    main()
