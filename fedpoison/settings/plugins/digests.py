"""Short names for settings and for users' code, which change whenever a value or the code does."""

import ast
import hashlib
import inspect
import io
import json
import os
import random
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path, PurePath
from sys import modules
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np
from pydantic import BaseModel
from torch import Tensor, nn

from fedpoison.settings import plugins
from fedpoison.settings.plugins import helpers, reach
from fedpoison.support import generators
from fedpoison.support.once import once

_LIBRARIES = ("abc", "builtins", "fedpoison", "flwr", "pydantic", "torch", "typing")
_CONSTANT = int | float | str | tuple
_STATELESS = (type(threading.Lock()), type(threading.RLock()), random.SystemRandom)
_OF_EVERY_MODULE = vars(nn.Module()).keys()


@dataclass
class Survey:
    """What was met while some settings were hashed. A `quick` one hashes no array and no file."""

    quick: bool = False
    texts: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)  # that users' code mentions
    bindings: list[reach.Binding] = field(default_factory=list)
    generators: dict[int, Any] = field(default_factory=dict)  # of random numbers, by id


_survey: ContextVar[Survey | None] = ContextVar("survey", default=None)
_met: ContextVar[dict[int, tuple[Any, str]] | None] = ContextVar("met", default=None)


class Described:
    """Not a setting, but hashed and stored as what its `describe` gives."""

    def describe(self) -> Any:
        raise NotImplementedError


def as_json(value: Any) -> str:
    """With sorted keys, and a hash in place of what JSON cannot hold."""
    text = json.dumps(value, sort_keys=True, default=_stand_in)
    if survey := _survey.get():
        survey.texts.update(_texts(json.loads(text)))
    return text


def digest(value: Any) -> str:
    """A hash of any settings."""
    return _hash(as_json(value).encode())


def surveyed(value: Any, *, quick: bool) -> tuple[str, Survey]:
    """As `held`, with all that was met on the way."""
    with _setting(_survey, survey := Survey(quick)), _setting(_met, None):
        return held(value), survey


def held(value: Any) -> str:
    """Code may hold anything. What cannot be hashed gets a name that never comes again."""
    try:
        return digest(value)
    except Exception:
        if not isinstance(value, Mapping | list | tuple):
            return uuid.uuid4().hex
    parts = value.items() if isinstance(value, Mapping) else value
    return _visited(value, lambda: digest([held(part) for part in parts]))


def fingerprint(code: Any) -> str:
    """Of a function, or a class and its bases: their files, instructions and bound values."""
    look = partial(_visited, code, partial(_fingerprint, code))
    return once(code, look, "code") if _met.get() is None and not _survey.get() else look()


def _visited(value: Any, look: Callable[[], str]) -> str:
    """Looks at each thing once, though it may be held twice, or hold itself."""
    met = _met.get()
    with _setting(_met, met := {} if met is None else met):
        if id(value) not in met:
            met[id(value)] = value, ""
            try:
                met[id(value)] = value, look()
            except Exception:
                del met[id(value)]
                raise
        return met[id(value)][1]


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _is_quick() -> bool:
    return (survey := _survey.get()) is not None and survey.quick


def _fingerprint(code: Any) -> str:
    found: list[str] = []
    for part in getattr(code, "__mro__", [code]):
        home = str(getattr(part, "__module__", ""))
        from_library = home.partition(".")[0] in _LIBRARIES
        if from_library and part is not code:
            continue
        if plugged := home.startswith(plugins.PREFIX):  # its text as it was loaded
            found.append(plugins.text_of(home))
        if (
            file := Path(getattr(modules.get(home), "__file__", None) or "")
        ).is_file() and not _is_quick():
            found += _files(file, helpers.roots(file) if plugged else [], {}).values()
        if not (from_library and isinstance(part, type)):
            found += map(held, _bound(part))
        if reach.is_users(home):
            found += map(held, _reached(part))
    return digest(found)[:16]


def _stand_in(value: Any) -> Any:
    """For what JSON cannot hold."""
    if isinstance(value, BaseModel | Described) and hasattr(value, "describe"):
        return value.describe()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Set):
        return sorted(map(as_json, value))
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        try:
            value = value.numpy()
        except TypeError:  # NumPy lacks bfloat16 and the 8-bit floats
            return [str(value.dtype), value.float()]
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}:{_content(value)}"
    if isinstance(value, nn.Module):
        return f"{type(value).__name__}:{_visited(value, lambda: digest(_network(value)))}"
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, held(value.__self__)]
    if isinstance(value, CodeType):  # without its place, which changes each time a cell is run
        return [value.co_code.hex(), value.co_names, value.co_consts]
    if hasattr(value, "__qualname__"):
        return f"{value.__qualname__}:{fingerprint(value)}"
    return f"{type(value).__name__}:{_visited(value, partial(_state, value))}"


def _content(array: np.ndarray) -> str:
    if array.dtype.kind in "OUS":
        return held(array.tolist())
    if _is_quick():
        return ""
    return _hash(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _state(thing: Any) -> str:
    """Of any other object, from the parts that a copy of it would be made of."""
    if isinstance(thing, _STATELESS) or (isinstance(thing, io.IOBase) and thing.writable()):
        return ""
    if isinstance(thing, generators.KINDS):
        if generators.is_global(thing):  # a run seeds it, so its state says nothing
            return ""
        if survey := _survey.get():
            survey.generators[id(thing)] = thing
        return digest(generators.state_of(thing))
    if inspect.ismodule(thing):
        users = reach.is_users(thing.__name__)
        public = {name: value for name, value in vars(thing).items() if name[:2] != "__"}
        return held(public if users else thing.__name__)
    if not hasattr(thing, "__dict__") and type(thing).__module__ in ("builtins", "torch"):
        return _hash(cloudpickle.dumps(thing))
    parts = thing.__reduce_ex__(4)
    makers = [list(part) if isinstance(part, Iterator) else part for part in parts[1:]]
    return held(parts if isinstance(parts, str) else [type(thing), *makers])


def _network(module: nn.Module) -> list[Any]:
    layers = {name: _settings_of(layer) for name, layer in module.named_modules()}
    kinds = list(dict.fromkeys(map(type, module.modules())))
    trained = [parameter.requires_grad for parameter in module.parameters()]
    return [repr(module), layers, kinds, trained, [*module.parameters(), *module.buffers()]]


def _settings_of(layer: nn.Module) -> dict[str, str]:
    """A library's private attributes follow from its public ones, but a user's need not."""
    is_users = reach.is_users(type(layer).__module__)
    found = {}
    for key, value in vars(layer).items():
        if key[0] != "_" or (is_users and key not in _OF_EVERY_MODULE):
            found[key] = held(value)
        elif key.endswith(("forward_hooks", "backward_hooks", "ward_pre_hooks")) and value:
            found[key] = held(list(value.values()))
    return found


def _bound(code: Any) -> Iterator[Any]:
    """What tells apart two functions or classes that one file's text can make."""
    if isinstance(code, type):
        yield {k: v for k, v in vars(code).items() if k[0] != "_" and isinstance(v, _CONSTANT)}
    for function in plugins.functions(code):
        referred = inspect.getclosurevars(function)
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield from referred.nonlocals.values()
        for _, value in sorted(referred.globals.items()):
            if _is_bound(value, function):
                yield value


def _is_bound(value: Any, function: Any) -> bool:
    is_code = inspect.isfunction(value) or isinstance(value, type)
    return isinstance(value, _CONSTANT) or (is_code and value.__module__ == function.__module__)


def _reached(code: Any) -> Iterator[Any]:
    """All else that a user's code can read of its program. For plain code that is nothing."""
    survey = _survey.get() or Survey()
    if isinstance(code, type):
        yield from reach.wrapped_functions(code)
        for binding in reach.attributes_of(code):
            survey.bindings.append(binding)
            if binding.name[0] == "_" or not isinstance(binding.value, _CONSTANT):
                yield binding.value
    elif hasattr(code, "__wrapped__"):
        yield code.__wrapped__
    for function in plugins.functions(code):
        survey.names |= (names := reach.names_in(function.__code__))
        if names & {"environ", "getenv"}:
            yield {text: os.environ.get(text) for text in reach.texts_in(function.__code__)}
        for binding in reach.globals_of(function):
            survey.bindings.append(binding)
            is_global = binding.owner is function.__globals__
            is_direct = is_global and binding.name in function.__code__.co_names
            if not (is_direct and _is_bound(binding.value, function)):
                yield binding.value


def _texts(plain: Any) -> Iterator[str]:
    if isinstance(plain, str):
        yield plain
    elif isinstance(plain, list | dict):
        for part in plain.values() if isinstance(plain, dict) else plain:
            yield from _texts(part)


def _files(file: Path, roots: list[Path], found: dict[Path, str]) -> dict[Path, str]:
    """A file's hash, and those of the files beside it or under `roots` that it imports."""
    text = file.read_bytes()
    found[file] = _hash(text)
    imports = _imported(text) if file.suffix == ".py" else []
    others = [file.with_name(f"{name.rpartition('.')[2]}.py") for _, name in imports]
    for level, name in imports if roots else ():
        for root in file.parents[level - 1 : level] if level else roots:
            place = root.joinpath(*name.split("."))
            others += (
                [place.with_suffix(".py"), place / "__init__.py"] if "fedpoison" not in name else []
            )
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
