"""Reports have common names, so a folder of the user's own must not be taken for ours."""

import re
from pathlib import Path

from fedpoison.errors import ConfigError

INDEX = "index.json"
_FIGURES = (
    *("figure", "heat-map", "curves", "distance", "weight", "sources"),
    *("backdoor", "triggers", "rejections", "poisons", "trace"),
)
_WRITTEN = {
    *(INDEX, "report.html", "table.md", "table.tex", "references.bib"),
    *(f"{name}.csv" for name in ("results", "leaderboard", "tuning", "certificate", "fit")),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
}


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


def _is_ours(folder: Path) -> bool:
    if (folder / INDEX).is_file():
        return (folder / INDEX).read_bytes().startswith(b'{"format":') or _has_runs(folder)
    # An audit without a search has no index, and nor has a comparison that is still tuning.
    runs = folder / "runs"
    return _has_runs(folder) or (runs.is_dir() and not any(runs.iterdir()))


def _has_runs(folder: Path) -> bool:
    return any(re.match(r"\.?[0-9a-f]{24}\.", path.name) for path in folder.glob("runs/*"))
