"""`fedpoison new`"""

from importlib.resources import files
from pathlib import Path

from fedpoison.errors import ConfigError


def new(folder: Path) -> list[str]:
    """Copy the small study there, and give its files' names. Nothing is ever replaced."""
    study = {
        file.name: file for file in files("fedpoison").joinpath("study").iterdir() if file.is_file()
    }
    if taken := sorted(name for name in study if (folder / name).exists()):
        raise ConfigError(f"{folder / taken[0]} is there already: name a new folder")
    if folder.is_file():
        raise ConfigError(f"{folder} is a file: name a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in study.items():
        (folder / name).write_bytes(content.read_bytes())
    return sorted(study)
