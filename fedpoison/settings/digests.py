"""Short names for settings and for users' code, which change whenever a value or the code does."""

import ast
import hashlib
import inspect
import json
import sys
from collections.abc import Iterator, Set
from functools import cache, partial
from pathlib import Path, PurePath
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
from pydantic import BaseModel
from torch import Tensor, nn

from fedpoison.settings import helpers, plugins

_LIBRARIES = ("abc", "builtins", "fedpoison", "flwr", "pydantic", "torch", "typing")
_CONSTANT = int | float | str | tuple

Within = tuple[Any, ...]
"""The code whose fingerprint is being taken. It may refer to itself."""


class Described:
    """Not a setting, but hashed and stored as what its `describe` gives."""

    def describe(self) -> Any:
        raise NotImplementedError


def as_json(value: Any, within: Within = ()) -> str:
    """With sorted keys, and a hash in place of what JSON cannot hold."""
    return json.dumps(value, sort_keys=True, default=partial(_stand_in, within=within))


def digest(value: Any, within: Within = ()) -> str:
    """A hash of any settings."""
    return _hash(as_json(value, within).encode())


def fingerprint(code: Any, within: Within = ()) -> str:
    """Of a function, or a class and its bases: their files, instructions and bound values."""
    if any(code is outer for outer in within):
        return ""
    found, within = [], (*within, code)
    for part in getattr(code, "__mro__", [code]):
        home = str(getattr(part, "__module__", ""))
        from_library = home.partition(".")[0] in _LIBRARIES
        if from_library and part is not code:
            continue
        if plugged := home.startswith(plugins.PREFIX):  # its text as it was loaded
            found.append(plugins.text_of(home))
        if (file := Path(getattr(sys.modules.get(home), "__file__", None) or "")).is_file():
            found += _files(file, helpers.roots(file) if plugged else [], {}).values()
        if not (from_library and isinstance(part, type)):
            found += [held(value, within) for value in _bound(part)]
    return digest(found)[:16]


def _stand_in(value: Any, within: Within) -> Any:
    """For what JSON cannot hold."""
    if isinstance(value, BaseModel | Described) and hasattr(value, "describe"):
        return value.describe()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Set):
        return sorted(as_json(member, within) for member in value)
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        try:
            value = value.numpy()
        except TypeError:  # NumPy lacks bfloat16 and the 8-bit floats
            return [str(value.dtype), value.float()]
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}:{_hash(np.ascontiguousarray(value).data)}"
    if isinstance(value, nn.Module):
        return f"{type(value).__name__}:{digest(_network(value, within), within)}"
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, held(value.__self__, within)]
    if isinstance(value, CodeType):  # without its place, which changes each time a cell is run
        return [value.co_code.hex(), value.co_names, value.co_consts]
    if hasattr(value, "__qualname__"):
        return f"{value.__qualname__}:{fingerprint(value, within)}"
    return f"{type(value).__name__}:{_hash(cloudpickle.dumps(value))}"


def _network(module: nn.Module, within: Within) -> list[Any]:
    layers = {
        name: {key: held(value, within) for key, value in vars(layer).items() if key[0] != "_"}
        for name, layer in module.named_modules()
    }
    kinds = list(dict.fromkeys(map(type, module.modules())))
    trained = [parameter.requires_grad for parameter in module.parameters()]
    return [repr(module), layers, kinds, trained, [*module.parameters(), *module.buffers()]]


def held(value: Any, within: Within = ()) -> str:
    """Code may hold anything, and that must not stop a run."""
    try:
        return digest(value, within)
    except Exception:
        return repr(value)


def _bound(code: Any) -> Iterator[Any]:
    """What tells apart two functions or classes that one file's text can make."""
    if isinstance(code, type):
        yield {k: v for k, v in vars(code).items() if k[0] != "_" and isinstance(v, _CONSTANT)}
    for function in plugins.functions(code):
        referred = inspect.getclosurevars(function)
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield from referred.nonlocals.values()
        for _, value in sorted(referred.globals.items()):
            own = inspect.isfunction(value) or isinstance(value, type)
            if isinstance(value, _CONSTANT) or (own and value.__module__ == function.__module__):
                yield value


def _files(file: Path, roots: list[Path], found: dict[Path, str]) -> dict[Path, str]:
    """A file's hash, and those of the files beside it or under `roots` that it imports."""
    text = file.read_bytes()
    found[file] = _hash(text)
    imports = _imported(text) if file.suffix == ".py" else []
    others = [file.with_name(f"{name.rpartition('.')[2]}.py") for _, name in imports]
    for level, name in imports if roots else ():
        for root in file.parents[level - 1 : level] if level else roots:
            place = root.joinpath(*name.split("."))
            others += [place.with_suffix(".py"), place / "__init__.py"] * ("fedpoison" not in name)
    for other in others:
        if other not in found and other.is_file():
            _files(other, roots, found)
    return found


@cache
def _imported(text: bytes) -> list[tuple[int, str]]:
    """Each name that may be a module, with its number of leading dots."""
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None)
            members = [f"{module}.{a.name}" if module else a.name for a in node.names]
            names += [(level, name) for name in [module, *members] if name]
    return names


def _hash(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
