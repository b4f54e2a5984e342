"""Code in the user's own files, named as `file.py:Class`."""

import hashlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from fedpoison.errors import FAILURES, ClientError, ConfigError, PluginError, cause_of, unknown
from fedpoison.settings.plugins import helpers, reach
from fedpoison.support.files import located
from fedpoison.support.once import once
from fedpoison.support.streams import globally_seeded
from fedpoison.support.surroundings import usual_torch

PREFIX = "fedpoison_plugin_"
_environments: dict[str, dict[str, str]] = {}  # of the loaded files that are not stale


def is_built_in(code: Any) -> bool:
    """Whether a class or a function ships with fedpoison."""
    return str(getattr(code, "__module__", "")).startswith("fedpoison.")


def is_known_by_name(code: Any) -> bool:
    """Whether its name is enough for a run's key. Not so in a scenario script, which users edit."""
    return is_built_in(code) and not code.__module__.startswith("fedpoison.scenarios.")


def is_reference(name: object) -> bool:
    """Whether it is text like `file.py:Name`."""
    return isinstance(name, str) and name.rpartition(":")[0].endswith(".py")


def load_file(path: Path) -> ModuleType:
    """Run a file as a module, once for each version of its text and of what it reads."""
    try:
        source = located(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    file = located(path).resolve()
    once(load_file, partial(_forget_stale, file), file)
    first = PREFIX + hashlib.sha256(source).hexdigest()[:16]
    for copy in count():  # the same text in another folder has other files beside it
        name = f"{first}_{copy}" if copy else first
        if name not in sys.modules:
            break
        if sys.modules[name].__file__ == str(file):
            if _environments.get(name) == _environment(source):
                return sys.modules[name]
            break
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    module.__package__ = ".".join(package.name for package in reversed(helpers.packages(file)))
    try:
        code, reads = compile(source, module.__file__, "exec"), helpers.reads_of(file)
        with helpers.importable(file), reads.watched(), usual_torch(), globally_seeded(0, "load"):
            exec(code, vars(module))
        reads.note_named(reach.texts_in(code))
        _environments[name] = _environment(source)
    except FAILURES as error:
        del sys.modules[name]
        place = locate(error, module.__file__)
        raise PluginError(f"cannot load {place}: {cause_of(error)}") from error
    # Worker processes cannot import these, so their classes travel whole.
    for neighbour in _beside(module, file.parent, {}).values():
        cloudpickle.register_pickle_by_value(neighbour)
    return module


def _forget_stale(file: Path) -> None:
    """The plug-ins of a folder are loaded anew once anything that they read has changed."""
    if helpers.forget_if_edited(file):
        root = helpers.roots(file)[-1]
        for name in [name for name in sys.modules if name.startswith(PREFIX)]:
            if Path(str(sys.modules[name].__file__)).is_relative_to(root):
                _environments.pop(name, None)


def _environment(source: bytes) -> dict[str, str]:
    """The environment's variables that a file's text names."""
    return {name: value for name, value in os.environ.items() if os.fsencode(name) in source}


def text_of(module: str) -> str:
    """A plug-in's module name, without what tells copies of one text apart."""
    return module[: len(PREFIX) + 16]


def _beside(
    module: ModuleType, folder: Path, found: dict[str, ModuleType]
) -> dict[str, ModuleType]:
    """A module, and those of its own folder that it uses."""
    found[module.__name__] = module
    for value in list(vars(module).values()):
        name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        used = sys.modules.get(name) if isinstance(name, str) and name not in found else None
        if used and Path(getattr(used, "__file__", None) or "").parent == folder:
            _beside(used, folder, found)
    return found


def load_reference(reference: str) -> Any:
    """What `file.py:Name` names."""
    file, _, name = reference.rpartition(":")
    module = load_file(Path(file))
    if name not in vars(module):
        defined = [
            k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__
        ]
        raise unknown(f"name in {file}:", name, defined)
    return vars(module)[name]


class Portable:
    """Takes a plug-in through Ray's own pickler, which would send its class by name."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.value)

    def __setstate__(self, state: bytes) -> None:
        self.value = cloudpickle.loads(state)


def installed(group: str, *, anew: bool = True) -> dict[str, EntryPoint]:
    """What other packages offer under the entry point group `fedpoison.GROUP`. Looking is slow."""
    if anew:
        _offered.cache_clear()
    return _offered(group, tuple(sys.path)) if group else {}


@cache
def _offered(group: str, path: tuple[str, ...]) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=f"fedpoison.{group}")}


def load_installed(point: EntryPoint) -> Any:
    """What an entry point names."""
    try:
        return point.load()
    except FAILURES as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = locate(error, getattr(error, "filename", None) or frames[-1].filename)
        raise PluginError(f"cannot load {point.value} ({place}): {cause_of(error)}") from error


def locate(error: BaseException, file: str, otherwise: int | None = None) -> str:
    """The last line of `file` that the error passed through."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    line = lines[-1] if lines else getattr(error, "lineno", otherwise)
    return f"{Path(file).name}, line {line}"


class blamed:
    """A context that reports a component's failure at its own file and line."""

    def __init__(self, component: Any, when: str) -> None:
        self._component, self._when = component, when

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if not isinstance(error, FAILURES) or getattr(error, "__blamed__", False):
            return
        component = link = self._component
        # In a chain, the user's link is the suspect.
        while link.wraps and is_built_in(link.code) and getattr(link, link.wraps) is not None:
            link = getattr(link, link.wraps)
        code = component.code if is_built_in(link.code) else link.code
        cause = cause_of(error)
        name = f"{component.kind} {component.title!r}"
        failure = ClientError(f"{name} failed {self._when} ({_place(error, code)}): {cause}")
        failure.__blamed__ = True  # type: ignore[attr-defined]
        raise failure from error


@contextmanager
def explained(name: str, code: Any) -> Iterator[None]:
    """As `blamed`, for a failure while an experiment is being checked."""
    try:
        yield
    except ConfigError:
        raise
    except FAILURES as error:
        raise PluginError(f"{name} failed ({_place(error, code)}): {cause_of(error)}") from error


def _place(error: BaseException, code: Any) -> str:
    """Where the error left a class's or function's file, or else where its methods start."""
    first = next((f for part in getattr(code, "__mro__", [code]) for f in functions(part)), None)
    if first is None:
        return "no source"
    place = locate(error, first.__code__.co_filename, first.__code__.co_firstlineno)
    # Code that was sent to a worker has lost its file's name, which its globals still hold.
    return place.replace("<dynamic-code>", Path(first.__globals__.get("__file__", "notebook")).name)


def functions(code: Any) -> list[Any]:
    """A function, or the methods that were written in a class's own body."""
    members = vars(code).values() if isinstance(code, type) else [code]
    return [m for m in members if inspect.isfunction(m) and m.__module__ == code.__module__]
