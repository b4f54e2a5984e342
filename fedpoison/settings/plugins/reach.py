"""What a user's function or class refers to, besides its arguments."""

import dis
import inspect
import os
import sys
from collections.abc import Iterator
from enum import Enum
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any, NamedTuple

from fedpoison.support.reads import libraries

_MACHINERY = ("model_config", "_abc_impl", "_is_protocol")


class Binding(NamedTuple):
    """A name in a module's globals, or in a class, and the name of the module that it is in."""

    owner: dict[str, Any] | type
    name: str
    module: str

    @property
    def value(self) -> Any:
        names = self.owner if isinstance(self.owner, dict) else vars(self.owner)
        return names.get(self.name)

    def put(self, value: Any) -> None:
        """Give the name another value."""
        if isinstance(self.owner, dict):
            self.owner[self.name] = value
        else:
            setattr(self.owner, self.name, value)


def is_users(module: str) -> bool:
    """Whether the module of this name is neither Python's, an installed package's, nor ours."""
    top = module.partition(".")[0]
    if top == "fedpoison" or top in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None and top != module:
        return is_users(top)
    return not str(file).startswith(libraries())


def is_code(value: Any) -> bool:
    """Whether it is a class or a function, and not data."""
    return isinstance(value, type) or inspect.isroutine(value)


def globals_of(function: Any) -> Iterator[Binding]:
    """Those that it uses, and those that it uses of the user's other modules."""
    module, code = function.__module__ or "__main__", function.__code__  # `exec` leaves none
    for name in sorted(_global_names(code) & function.__globals__.keys()):
        yield from _through_modules(Binding(function.__globals__, name, module), names_in(code), ())


def _through_modules(
    binding: Binding, names: frozenset[str], passed: tuple[Any, ...]
) -> Iterator[Binding]:
    if not inspect.ismodule(module := binding.value):
        if not _is_a_library_name(binding.value):
            yield binding
    elif module not in passed and module.__name__ != "__main__" and is_users(module.__name__):
        for name in sorted(names & vars(module).keys()):
            inner = Binding(vars(module), name, module.__name__)
            yield from _through_modules(inner, names, (*passed, module))


def _is_a_library_name(value: Any) -> bool:
    if value is os.environ or type(value).__module__ in ("typing", "logging"):
        return True
    return is_code(value) and not is_users(str(getattr(value, "__module__", "builtins")))


def attributes_of(kind: type) -> Iterator[Binding]:
    """What its own body has set, other than methods."""
    for name, value in vars(kind).items():
        is_method = inspect.isroutine(value) or isinstance(value, property | cached_property)
        is_slot = inspect.isdatadescriptor(value)
        is_machinery = name.startswith("__") or name in _MACHINERY
        if not (is_method or is_slot or is_machinery or isinstance(value, Enum)):
            yield Binding(kind, name, kind.__module__)


def wrapped_functions(kind: type) -> Iterator[Any]:
    """Those of its body that a decorator hides, such as a property's."""
    for member in vars(kind).values():
        for holder in ("fget", "func", "__func__", "__wrapped__"):
            if inspect.isfunction(inner := getattr(member, holder, None)):
                if inner.__module__ == kind.__module__:
                    yield inner
                break


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> frozenset[str]:
    """Of globals, attributes and keywords, in it and in the functions within it."""
    constants = [c for inner in _nested(code) for c in inner.co_consts if isinstance(c, tuple)]
    keywords = {name for names in constants for name in names if isinstance(name, str)}
    return frozenset(keywords.union(*(inner.co_names for inner in _nested(code))))


def texts_in(code: CodeType) -> set[str]:
    """Its string constants."""
    return {c for inner in _nested(code) for c in inner.co_consts if isinstance(c, str)}


@lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> frozenset[str]:
    steps = (step for inner in _nested(code) for step in dis.get_instructions(inner))
    return frozenset(step.argval for step in steps if step.opname.endswith("_GLOBAL"))
