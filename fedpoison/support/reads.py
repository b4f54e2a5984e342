"""The files that users' code reads, so that a result is not kept past an edit to one."""

import hashlib
import os
import re
import site
import sys
import sysconfig
import threading
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from types import FrameType
from typing import Any, Literal

_HASHED_BYTES = 1 << 26  # a larger file goes by its size and times
_LISTED = 1_000_000  # files under a folder
_NEVER_EQUAL, _ABSENT, _STAMP = "?", "absent", "stamp:"
_SETTLED_SECONDS = 3
IN_DOUBT = {"something that could not be watched": _NEVER_EQUAL}
_ELSEWHERE = {"socket.connect", "subprocess.Popen", "os.system"}
_BY_PATH = {"open", "os.listdir", "os.scandir", "sqlite3.connect"}
_FILE_NAME = re.compile(r"\S*[^\s.]\.[A-Za-z]\w{0,11}")

_watching: list["Reads"] = []  # of all threads, since a run may use several
_paused = threading.local()


class Reads:
    """`states` has what each path held when it was first read.

    With `by_users`, only what a user's own code opens is noted. With `by_stamp`, a file goes by
    its size and times, unless it is so new that an edit might not change them.
    """

    def __init__(self, *, by_users: bool = False, by_stamp: bool = False) -> None:
        self.states: dict[str, str] = {}
        self._by_users, self._by_stamp = by_users, by_stamp
        self._written: set[str] = set()
        self._only_named: set[str] = set()
        self._went_elsewhere = False

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Notes what is opened through Python meanwhile."""
        _listen()
        _watching.append(self)
        try:
            yield
        finally:
            _watching.remove(self)

    def note(self, path: str) -> None:
        """That it is read."""
        self._only_named.discard(path)
        if path not in self.states and path not in self._written and _is_users_file(path):
            self.states[path] = _state(path, by_stamp=self._by_stamp and _is_settled(path))

    def note_named(self, texts: Iterable[str], *, folders: bool = False) -> None:
        """Those that name a file, or might: a library may open it without Python's knowledge."""
        for text in texts:
            with suppress(OSError, ValueError):
                path = Path(text).expanduser() if text.startswith("~/") else Path(text)
                if folders and re.search(r"\w", text) and path.is_dir():
                    self.note(str(path / "**"))
                elif (path.is_file() or _FILE_NAME.fullmatch(text)) and str(
                    path
                ) not in self.states:
                    self.note(str(path))
                    self._only_named.add(str(path))

    @property
    def saw_a_file(self) -> bool:
        """Whether any that exists was read or written."""
        return bool(self._written) or any(state != _ABSENT for state in self.states.values())

    def record(self, *, may_read: bool = False) -> dict[str, str]:
        """For `unchanged`. Code that `may_read`, and was not seen to, leaves it in doubt."""
        in_doubt = (may_read or self._went_elsewhere) and not self.saw_a_file
        return self.states | (IN_DOUBT if in_doubt else {})

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _ELSEWHERE:
            self._went_elsewhere = True
        elif isinstance(arguments[0], str | bytes | os.PathLike):
            path = str(Path(os.fsdecode(arguments[0])))
            if event != "open" or not arguments[2] & (os.O_WRONLY | os.O_TRUNC):
                self.note(path)
            elif _is_users_file(path):  # such as a log
                self._written.add(path)
                if path in self._only_named:
                    self.states.pop(path, None)


def _is_users_file(path: str) -> bool:
    compiled = path.endswith((".pyc", ".nbi", ".nbc", ".so")) or "__pycache__" in path
    return not compiled and not f"{Path(path).absolute()}{os.sep}".startswith(libraries())


def unchanged(states: Mapping[str, str]) -> bool:
    """Whether each path still holds what it did."""
    return all(
        _state(path, by_stamp=state.startswith(_STAMP)) == state != _NEVER_EQUAL
        for path, state in states.items()
    )


def stamps(texts: Iterable[str]) -> dict[str, str]:
    """Of the files and the folders that these name, by their sizes and times."""
    found = {}
    for text in texts:
        with suppress(OSError, ValueError):
            if re.search(r"\w", text) and (path := Path(text).expanduser()).exists():
                found[str(path)] = _state(
                    str(path / "**" if path.is_dir() else path), by_stamp=True
                )
    return found


def covered(paths: Iterable[str], by: Container[str]) -> bool:
    """Whether each is among those files, or under one of those folders."""
    return all(
        any(str(place) in by for place in (Path(path), *Path(path).parents)) for path in paths
    )


def _is_settled(path: str) -> bool:
    with suppress(OSError):
        return time.time() - Path(path).stat().st_ctime > _SETTLED_SECONDS
    return False


def _state(name: str, *, by_stamp: bool) -> str:
    """A hash of a file, of a folder's names, or with `/**` of all that lies under a folder."""
    path = Path(name)
    with unwatched():
        try:
            if path.name == "**":
                below = sorted(islice(path.parent.rglob("*"), _LISTED))
                return _hash([*map(_stamp, below)]) if len(below) < _LISTED else _NEVER_EQUAL
            if path.is_dir():
                return _hash(sorted(child.name for child in path.iterdir()))
            if not path.is_file():
                return _NEVER_EQUAL if path.exists() else _ABSENT
            if by_stamp or path.stat().st_size > _HASHED_BYTES:
                return _STAMP + _hash(_stamp(path))
            return hashlib.sha256(path.read_bytes()).hexdigest()[:24]
        except OSError:
            return "unreadable"


@contextmanager
def unwatched() -> Iterator[None]:
    """For this thread's reads that are accounted for in another way."""
    before, _paused.is_on = getattr(_paused, "is_on", False), True
    try:
        yield
    finally:
        _paused.is_on = before


@cache
def libraries() -> tuple[str, ...]:
    """The folders of Python, of installed packages and of the system, as prefixes of paths."""
    paths = sysconfig.get_paths()
    python = [paths["stdlib"], paths["platstdlib"], site.getusersitepackages()]
    system = ["/proc", "/sys", "/dev/null", "/dev/urandom", "/etc", "/usr/lib", "/usr/share/fonts"]
    package = Path(__file__).parents[1]
    ours = [package, *(child.resolve() for child in package.iterdir())]
    folders = [*python, *site.getsitepackages(), *system, *map(str, ours)]
    usual = tuple(f"{Path(folder).absolute()}{os.sep}" for folder in folders)
    others = (Path(entry).absolute() for entry in sys.path)
    return usual + tuple(
        name for place in others if f"{place}{os.sep}" not in usual for name in _installed(place)
    )


def _installed(folder: Path) -> set[str]:
    """What pip put in a folder of the path, as on a cluster. A user's files may lie beside it."""
    records = (record.read_text(errors="replace") for record in folder.glob("*.dist-info/RECORD"))
    tops = {top for text in records for top in re.findall(r"(?m)^(\w[^/,]*)[/,]", text)}
    return {f"{folder / top}{os.sep * (folder / top).is_dir()}" for top in tops}


def _stamp(path: Path) -> tuple[str, int, int, int]:
    stat = path.stat()
    return str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _hash(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


@cache
def _listen() -> None:
    """Python cannot remove a hook, so there is one for the process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if not _watching or not (event in _BY_PATH or event in _ELSEWHERE):
            return
        if not getattr(_paused, "is_on", False) and (asker := _asker(sys._getframe(1))):
            for reads in list(_watching):
                if asker == "user" or not reads._by_users:
                    with suppress(OSError, ValueError):  # the caller's own attempt will say so
                        reads._hear(event, arguments)

    libraries()  # now, since finding them opens files
    sys.addaudithook(hook)


def _asker(frame: FrameType | None) -> Literal["user", "fedpoison", None]:
    """For whom the libraries on top of the stack work. None while one is being imported."""
    while frame:
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if module.startswith("fedpoison."):
            return "fedpoison"
        if file.startswith("<frozen importlib") or module.startswith("importlib.metadata"):
            return None
        if not file.startswith(("<frozen", *libraries())):
            return "user"
        frame = frame.f_back
    return "fedpoison"
