"""The modules beside a plug-in's file, which only that plug-in's folder may see."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from types import ModuleType

import cloudpickle

from fedpoison.support.reads import Reads, unchanged

_by_root: dict[Path, dict[str, ModuleType]] = {}
_reads: dict[Path, Reads] = {}  # what a root's plug-ins and helpers were made from


def packages(file: Path) -> list[Path]:
    """Those that hold it, from the innermost. A Flower app's files import each other as one."""
    return list(takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))


def roots(file: Path) -> list[Path]:
    """Where its imports are looked for."""
    return [file.parent, *(outermost.parent for outermost in packages(file)[-1:])]


@contextmanager
def importable(file: Path) -> Iterator[None]:
    """Two apps may each have a `task.py`, and each gets its own."""
    places = roots(file)
    loaded = _by_root.setdefault(places[-1], {})
    for others in _by_root.values():
        for name in others.keys() - loaded.keys():
            if sys.modules.get(name) is others[name] and _offered(name, places):
                del sys.modules[name]
    sys.modules.update(loaded)
    before = _mark()
    sys.path += map(str, places)
    # Python would trust compiled code after an edit that keeps a file's size within its second.
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_none
        for place in places:
            sys.path.remove(str(place))
        for name in _imported_since(*before):
            if is_local(module := sys.modules[name], places):
                loaded[name] = module
                cloudpickle.register_pickle_by_value(module)  # workers cannot import it
                if source := getattr(module, "__file__", None):
                    reads_of(file).note(source)


def _mark() -> tuple[int, str]:
    """A round of a small run takes less time than a copy of the modules' names."""
    return len(sys.modules), next(reversed(sys.modules))


def _imported_since(count: int, last: str) -> list[str]:
    names = [] if _mark() == (count, last) else list(sys.modules)
    return names[names.index(last) + 1 if last in names else count :]


def reads_of(file: Path) -> Reads:
    """The files from which the plug-ins beside this one, and their helpers, were loaded."""
    return _reads.setdefault(roots(file)[-1], Reads())


def forget_if_edited(file: Path) -> bool:
    """Whether any of those files has changed. The helpers are then imported anew."""
    if unchanged(reads_of(file).states):
        return False
    del _reads[root := roots(file)[-1]]
    for name, module in _by_root.pop(root, {}).items():
        if sys.modules.get(name) is module:
            del sys.modules[name]
    importlib.invalidate_caches()
    return True


def is_helper(module: str) -> bool:
    """Whether a module of this name was imported for a plug-in."""
    return any(module in loaded for loaded in _by_root.values())


def is_local(module: ModuleType, places: list[Path]) -> bool:
    """Whether a module was imported from one of these folders."""
    top = str(getattr(module, "__name__", "")).partition(".")[0]
    if top in ("", "fedpoison") or not _offered(top, places):
        return False
    homes = [getattr(module, "__file__", None) or "", *getattr(module, "__path__", ())]
    return any(
        Path(home).is_relative_to(place / top) or Path(home) == place / f"{top}.py"
        for home in homes
        for place in places
    )


def _offered(name: str, places: list[Path]) -> bool:
    top = name.partition(".")[0]
    return any((place / top).is_dir() or (place / f"{top}.py").is_file() for place in places)
