"""MkDocs' hooks: the reference's pages, and the repository's files that the manual links to."""

import re
import sys
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from manual import reference  # noqa: E402

_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")
_SOURCE = (".py", ".toml")


def on_config(config: Any) -> Any:
    """Lists the reference's pages under its heading."""
    (section,) = (entry["Reference"] for entry in config.nav if "Reference" in entry)
    section[1:] = [{page.title: page.path} for page in reference.pages()]
    return config


def on_files(files: Any, config: Any) -> Any:
    """A link out of docs/ leads to a page that shows the file, or a folder's files."""
    made = {page.path: page.text for page in reference.pages()}
    for page in files.documentation_pages():
        made |= {_page_of(path): _shown(path) for path in _OUTSIDE.findall(page.content_string)}
    for path, text in made.items():
        files.append(File.generated(config, path, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Points those links to their pages."""
    if "/" in page.file.src_uri:  # from there, .. is docs/ itself
        return markdown
    return _OUTSIDE.sub(lambda link: f"]({_page_of(link[1])})", markdown)


def on_page_content(html: str, page: Any, **_: Any) -> str:
    """A docstring that names a page of the manual links to it."""
    if not page.file.src_uri.startswith("reference/"):
        return html
    return re.sub(r"\bdocs/([\w-]+)\.md", r'<a href="../\1.html">The page “\1”</a>', html)


def _page_of(path: str) -> str:
    return f"source/{path.replace('/', '-').replace('.', '-')}.md"


def _shown(path: str) -> str:
    inside = sorted(own for own in (ROOT / path).rglob("*") if own.suffix in _SOURCE)
    blocks = [
        f"## {own.relative_to(ROOT)}\n\n````{own.suffix[1:]}\n{own.read_text('utf-8')}````"
        for own in inside or [ROOT / path]
    ]
    return "\n\n".join([f"# {path}", *blocks])
