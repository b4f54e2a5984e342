"""Code in the user's own files, named as `file.py:Class`."""

import hashlib
import inspect
import marshal
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from fedpoison.errors import ConfigError, unknown

_PREFIX = "fedpoison_plugin_"


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("fedpoison.")


def is_reference(name: object) -> bool:
    return isinstance(name, str) and name.rpartition(":")[0].endswith(".py")


def load_file(path: Path) -> ModuleType:
    """Run a file as a module, once for each version of its text."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    name = _PREFIX + hashlib.sha256(source).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path.resolve())
    try:
        exec(compile(source, module.__file__, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        place = locate(error, module.__file__)
        raise ConfigError(f"cannot load {place}: {type(error).__name__}: {error}") from error
    # Worker processes cannot import it by this name, so its classes travel whole.
    cloudpickle.register_pickle_by_value(module)
    return module


def load_class(reference: str, base: type) -> type:
    file, _, name = reference.rpartition(":")
    classes = {
        key: value
        for key, value in vars(load_file(Path(file).expanduser())).items()
        if isinstance(value, type) and issubclass(value, base) and not is_built_in(value)
    }
    if name not in classes:
        raise unknown(f"{base.__name__} class in {file}:", name, classes)
    return classes[name]


def locate(error: BaseException, file: str, otherwise: int | None = None) -> str:
    """The last line of `file` that the error passed through."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    line = lines[-1] if lines else getattr(error, "lineno", otherwise)
    return f"{Path(file).name}, line {line}"


def fingerprint(cls: type) -> str:
    """Changes with the files that define a user's class and its bases, or else with its methods."""
    digest = hashlib.sha256()
    for base in cls.__mro__:
        if is_built_in(base) or base.__module__.partition(".")[0] in (
            "pydantic",
            "builtins",
            "abc",
        ):
            continue
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        if base.__module__.startswith(_PREFIX):
            digest.update(base.__module__.encode())
        elif file and Path(file).is_file():
            digest.update(Path(file).read_bytes())
        else:
            for method in filter(inspect.isfunction, vars(base).values()):
                digest.update(_instructions(method))
    return digest.hexdigest()[:16]


def _instructions(function: Any) -> bytes:
    return marshal.dumps(function.__code__.replace(co_filename="", co_firstlineno=1), 2)
