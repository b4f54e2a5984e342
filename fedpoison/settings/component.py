"""Parts of an experiment that can be chosen by name."""

import pkgutil
from collections.abc import Iterator, Mapping
from importlib import import_module
from numbers import Real
from typing import Any, ClassVar, Self

from pydantic import (
    model_validator,
)

from fedpoison.errors import ConfigError, brief, unknown
from fedpoison.settings import parsing, plugins
from fedpoison.settings.base import Settings
from fedpoison.settings.plugins import digests
from fedpoison.settings.values import spelling

_KEYS = {"algorithm", "attack", "strategy"}  # whose names a newcomer may mix up


class Component(Settings):
    """A part of an experiment, given as a name, a table of name and parameters, or an object."""

    kind: ClassVar[str]
    group: ClassVar[str] = ""  # of its entry points
    name: ClassVar[str]
    wraps: ClassVar[str] = ""  # the parameter that holds the next link of a chain
    unshown: ClassVar[tuple[str, ...]] = ()  # parameters that its title stands for
    list_hint: ClassVar[str] = "To try each in turn, sweep them"  # for a list that is no chain
    same_each_round: ClassVar[bool] = False  # it has no state, draws nothing, and ignores the round

    @model_validator(mode="after")
    def _short_chain(self) -> Self:
        parsing.check_links(len(chain_of(self)))
        return self

    @classmethod
    def label(cls) -> str:
        return vars(cls).get("name", cls.__name__)

    @classmethod
    def built_in(cls) -> dict[str, type[Self]]:
        """The subclasses that ship with fedpoison, by name."""
        return {
            subclass.name: subclass
            for subclass in _descendants(cls)
            if "name" in vars(subclass) and plugins.is_built_in(subclass)
        }

    @classmethod
    def adopt(cls, source: Any, parameters: dict[str, Any]) -> "Component | None":
        """A subclass may wrap another library's object, such as a torch module."""
        return None

    @classmethod
    def resolve(cls, spec: Any) -> Self:
        if isinstance(spec, cls):
            return spec
        parsing.check_depth(spec)
        table = spec if isinstance(spec, Mapping) else {"name": spec}
        parameters = {"name" if spelling(key) == "name" else key: v for key, v in table.items()}
        if "name" not in parameters:
            raise ConfigError(f"{cls.kind} needs a name: one of {', '.join(cls.built_in())}")
        name = parameters.pop("name")
        if isinstance(name, str) and (called := parsing.call(name)):
            return cls.resolve({**called, **parameters})
        chain: Any = parsing.links(name) if isinstance(name, str) else name
        links: list[Any] = chain if isinstance(chain, list) and chain else [name]
        if (
            any(isinstance(link, Real | list | tuple) or hasattr(link, "shape") for link in links)
            and chain is links
        ):
            raise ConfigError(
                f"{cls.kind} must be a name or a table, not a list of numbers. {cls.list_hint}"
            )
        first, *rest = links
        if rest:
            parsing.check_links(len(rest) + 1)
            if isinstance(name, parsing.Bracketed):
                # f is the whole chain's, wherever it stands.
                taken = cls._taken(rest[-1], parameters, but="f")
                rest[-1] = {"name": rest[-1], **taken}
            return cls._chained(first, rest, parameters)
        if isinstance(first, Mapping):
            return cls.resolve({**first, **parameters})
        if first is not name and isinstance(first, str) and parsing.call(first):
            return cls.resolve({"name": first, **parameters})
        found = cls._find(first)
        if isinstance(found, cls):
            return found.replace(**parameters)
        if isinstance(found, type) and issubclass(found, cls):
            if missing := ", ".join(sorted(getattr(found, "__abstractmethods__", ()))):
                raise ConfigError(f"{cls.kind} {found.label()!r} must define: {missing}")
            return found(**parameters)
        for wrapper in _descendants(cls):
            if "adopt" in vars(wrapper) and (adopted := wrapper.adopt(found, parameters)):
                return adopted
        if isinstance(found, type) and issubclass(found, Component):
            raise ConfigError(f"{found.__name__} is no {cls.kind}, but of the kind {found.kind!r}")
        raise ConfigError(
            f"{cls.kind} must be a name, a table or a subclass of {cls.__name__}, not "
            + (f"the class {found.__name__}" if isinstance(found, type) else brief(found))
        )

    @classmethod
    def _chained(cls, first: Any, rest: list[Any], parameters: dict[str, Any]) -> Self:
        """Each parameter goes to the first link that has it."""
        called = parsing.call(first) if isinstance(first, str) else None
        table = called or (dict(first) if isinstance(first, Mapping) else {"name": first})
        link = cls._find(table.get("name"))
        if not getattr(link, "wraps", ""):
            wrappers = ", ".join(name for name, c in cls.built_in().items() if c.wraps) or "none"
            raise ConfigError(
                f"{cls.kind} {table.get('name')!r} cannot come before another in a chain "
                f"(these can: {wrappers}). To try each in turn, sweep them"
            )
        table |= cls._taken(link, parameters)
        if link.wraps in map(spelling, table):
            raise ConfigError(f"{link.label()} is followed both by + and by {link.wraps}=")
        return cls.resolve({**table, link.wraps: cls.resolve({"name": rest, **parameters})})

    @classmethod
    def _taken(cls, link: Any, parameters: dict[str, Any], but: str = "") -> dict[str, Any]:
        """Removes, and returns, the parameters that a link has."""
        fields = set(map(spelling, getattr(cls._find(link), "__pydantic_fields__", ()))) - {but}
        return {key: parameters.pop(key) for key in list(parameters) if spelling(key) in fields}

    @classmethod
    def _find(cls, name: Any) -> Any:
        if not isinstance(name, str):
            return name
        if plugins.is_reference(name):
            return plugins.load_reference(name)
        if name.endswith(".py"):
            raise ConfigError(f"name the {cls.kind} in that file too, as in '{name}:Name'")
        choices, spelt = cls.built_in(), spelling(name)
        spelt = {key.replace("-", ""): key for key in choices}.get(spelt, spelt)  # as in resnet18
        offered = plugins.installed(cls.group, anew=spelt not in choices)
        installed = {spelling(key): point for key, point in offered.items()}
        if spelt in installed:
            return plugins.load_installed(installed[spelt])
        if spelt not in choices:
            for other in Component.__subclasses__():
                if {cls.kind, getattr(other, "kind", "")} <= _KEYS and spelt in other.built_in():
                    raise ConfigError(
                        f"{name!r} is no {cls.kind}: give it as the key `{other.kind}`"
                    )
            raise unknown(cls.kind, name, [*choices, *installed])
        return choices[spelt]

    @property
    def title(self) -> str:
        """The name that tables and messages give it."""
        inner = getattr(self, self.wraps) if self.wraps else None
        return self.label() if inner is None else f"{self.label()}+{inner.title}"

    @property
    def code(self) -> Any:
        """The class or function that does the component's work."""
        return type(self)

    def describe(self) -> dict[str, Any]:
        described = {"name": self.title, **super().describe()}
        if not plugins.is_known_by_name(self.code):
            described["code"] = digests.fingerprint(self.code)
        return described


def chain_of(component: Component) -> list[Any]:
    """A component, and the links after it."""
    inner = getattr(component, component.wraps) if component.wraps else None
    return [component, *(chain_of(inner) if isinstance(inner, Component) else ())]


def is_same_each_round(component: Component) -> bool:
    """Each link's own class must say so, since a subclass may do otherwise."""
    return all(
        "same_each_round" in vars(type(link)) and link.same_each_round
        for link in chain_of(component)
    )


def has_users_code(*settings: Any) -> bool:
    """Whether any component among them, or within them, is not one that ships with fedpoison."""
    for setting in settings:
        if isinstance(setting, Component) and not plugins.is_built_in(setting.code):
            return True
        if isinstance(setting, Settings):
            values = (v if isinstance(v, tuple) else [v] for _, v in setting)
            if any(
                has_users_code(*part) for part in values if part and isinstance(part[0], Settings)
            ):
                return True
    return False


def _descendants(cls: type[Any]) -> Iterator[type[Any]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _descendants(subclass)


def import_all(package: str) -> None:
    """Makes the components in a package's files known, so that a new one needs no other change."""
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        import_module(module.name)
