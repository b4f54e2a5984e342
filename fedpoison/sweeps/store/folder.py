"""Reports have common names, so a folder of the user's own must not be taken for ours."""

import re
from collections.abc import Collection
from itertools import count
from pathlib import Path

from fedpoison.errors import ConfigError

INDEX = "index.json"
MARK = "drawn by fedpoison"  # in a figure's metadata
_FIGURES = (
    *("figure", "plot", "heat-map", "curves", "distance", "weight", "sources"),
    *("backdoor", "triggers", "rejections", "poisons", "trace"),
)
_WRITTEN = {
    *(INDEX, "report.html", "table.md", "table.tex", "references.bib"),
    *("recommended.toml", "recommended.py"),
    *(f"{name}.csv" for name in ("results", "leaderboard", "tuning", "certificate", "fit")),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
}
_FIGURE = re.compile(rf"({'|'.join(_FIGURES)})(-\d+)?\.(png|pdf)")
_TABLE = re.compile(
    r"report\.html|references\.bib|table\.md|table(-\d+)?\.tex|(results|leaderboard|tuning)\.csv"
)


def check_free(folder: Path) -> None:
    """Raise a ConfigError if a report would replace a file that is not ours."""
    taken = sorted(name for name in _WRITTEN if (folder / name).exists())
    if taken and not _is_ours(folder):
        raise ConfigError(
            f"{folder} is not a result folder, and its {taken[0]} would be replaced: "
            "give another --out"
        )


def check_spared(file: Path, folder: Path) -> None:
    """Raise a ConfigError if a report would replace this input."""
    if any((folder / name).exists() and (folder / name).samefile(file) for name in _WRITTEN):
        raise ConfigError(f"{file} would be replaced by a result: give another --out")


def clear_reports(folder: Path, but: Collection[str] = ()) -> None:
    """Removes an earlier command's tables and figures, and the page.

    A figure that does not bear our MARK may be the user's own, and is moved to `earlier/`.
    """
    for path in sorted(folder.iterdir()):
        if path.name in but or not path.is_file():
            continue
        is_figure = _FIGURE.fullmatch(path.name)
        if _TABLE.fullmatch(path.name) or (is_figure and MARK.encode() in path.read_bytes()):
            path.unlink(missing_ok=True)
        elif is_figure:
            (earlier := folder / "earlier").mkdir(exist_ok=True)
            names = (earlier / f"{path.stem}{f' {n}' if n else ''}{path.suffix}" for n in count())
            path.replace(next(name for name in names if not name.exists()))


def _is_ours(folder: Path) -> bool:
    if (folder / INDEX).is_file():
        return (folder / INDEX).read_bytes().startswith(b'{"format":') or _has_runs(folder)
    # An audit without a search has no index, and nor has a comparison that is still tuning.
    runs = folder / "runs"
    return _has_runs(folder) or (runs.is_dir() and not any(runs.iterdir()))


def _has_runs(folder: Path) -> bool:
    return any(re.match(r"\.?[0-9a-f]{24}\.", path.name) for path in folder.glob("runs/*"))
