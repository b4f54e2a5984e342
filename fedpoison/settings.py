"""Frozen, validated settings, and components that can be chosen by name."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from fedpoison import digests, parsing, plugins
from fedpoison.errors import ConfigError, PluginError, brief, cause_of, unknown

MAX_COUNT = 10**15

_OVER_ROOT_N = r"(.+)/\s*(?:sqrt\s*\(\s*n\s*\)|√n)\s*"
_ELSEWHERE = {  # what other libraries call our keys
    **dict.fromkeys(["lr", "learning-rate"], "optimizer.lr"),
    **dict.fromkeys(["clients", "num-clients", "nodes"], "sources"),
    **dict.fromkeys(["attackers", "byzantine"], "poisons"),
    **dict.fromkeys(["aggregator", "rule"], "strategy"),
    "f": "strategy.f",
}


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"input should be a number, not {value}")
    return value


def _countable(value: int) -> int:
    if value > MAX_COUNT:
        raise ValueError(f"a count is at most {MAX_COUNT:.0e}, not {brief(value)}")
    return value


Seed = Annotated[int, Field(ge=0), BeforeValidator(_not_bool)]
Count = Annotated[Seed, AfterValidator(_countable)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_not_bool), AfterValidator(_countable)]
Iterations = Annotated[PositiveCount, Field(le=10_000)]  # of a rule, within one round
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_bool)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_bool)]

_FINITE: TypeAdapter[float] = TypeAdapter(Annotated[NonNegative, Field(allow_inf_nan=False)])


def _amount(value: Any) -> float | str:
    try:
        if isinstance(value, str) and (over := re.fullmatch(_OVER_ROOT_N, value, re.IGNORECASE)):
            return f"{_FINITE.validate_python(over[1].strip())}/sqrt(n)"
        return _FINITE.validate_python(value)
    except ValidationError:
        raise ValueError(
            f"give a number from 0, or one like '0.5/sqrt(n)', not {brief(value)}"
        ) from None


Amount = Annotated[float | str, BeforeValidator(_amount)]


def spelling(name: object) -> str:
    """A name as it is registered, however it was typed: `Fashion_MNIST` is `fashion-mnist`."""
    return str(name).strip().lower().replace("_", "-").replace(" ", "-")


Word = BeforeValidator(spelling)


class Added:
    """Marks a key that is newer than format 1, as in `Annotated[int, Added]`.

    At its default, such a key is left out of a run's description, so stored runs keep their keys.
    """


def match_keys(given: Mapping[str, Any], known: Iterable[str], owner: str) -> dict[str, Any]:
    """The same table with each key spelt as in `known`. Any other key is an error."""
    known = list(known)
    keys = {spelling(key): key for key in known}
    matched: dict[str, Any] = {}
    for typed, value in given.items():
        key = typed if typed in known else keys.get(spelling(typed))
        if key is None:
            if (ours := _ELSEWHERE.get(spelling(typed), "")).partition(".")[0] in known:
                raise ConfigError(f"unknown {owner} key {typed!r}. Did you mean {ours!r}?")
            raise unknown(f"{owner} key", typed, known)
        if key in matched:
            raise ConfigError(f"{owner} key {key!r} is given twice")
        matched[key] = value
    return matched


class Settings(BaseModel):
    """Annotated class attributes become keyword arguments, checked once and then read-only."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True
    )
    read_only_hint: ClassVar[str] = "settings are read-only, and `replace` gives a changed copy"

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**match_keys(values, type(self).model_fields, self.label()))
        except ValidationError as error:
            raise _explain(self.label(), error) from None
        except SystemExit as leaving:
            raise PluginError(f"a plug-in failed in its checks: {cause_of(leaving)}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise AttributeError(f"cannot set {name!r}: {self.read_only_hint}")
        super().__setattr__(name, value)

    @classmethod
    def label(cls) -> str:
        return cls.__name__.lower()

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return type(self)(
            **{**{key: getattr(self, key) for key in self.model_fields_set}, **changes}
        )

    def describe(self) -> dict[str, Any]:
        """Every setting but the `Added` ones at their defaults, with components as tables."""
        fields = type(self).model_fields
        return {
            key: value.describe() if isinstance(value, Settings) else value
            for key, value in self
            if not (
                key in fields and Added in fields[key].metadata and value == fields[key].default
            )
        }


def _explain(owner: str, error: ValidationError) -> ConfigError:
    problem = error.errors()[0]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, ConfigError):
        return cause
    subject = f"{owner} key {problem['loc'][0]!r}" if problem["loc"] else owner
    if problem["type"] == "missing":
        return ConfigError(f"{subject} is missing")
    message = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {brief(problem['input'])}"
    return ConfigError(f"{subject}: {cause or message}")


class Component(Settings):
    """A part of an experiment, given as a name, a table of name and parameters, or an object."""

    kind: ClassVar[str]
    group: ClassVar[str] = ""  # of its entry points
    name: ClassVar[str]
    wraps: ClassVar[str] = ""  # the parameter that holds the next link of a chain
    unshown: ClassVar[tuple[str, ...]] = ()  # parameters that its title stands for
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
        first, *rest = links
        if rest:
            parsing.check_links(len(rest) + 1)
            if isinstance(name, parsing.Bracketed):
                # f is the whole chain's, wherever it stands.
                own = cls._taken(rest[-1], parameters, but="f")
                rest[-1] = {"name": rest[-1], **own}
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
        raise ConfigError(
            f"{cls.kind} must be a name, a table or a {cls.__name__}, not {brief(found)}"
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
        return cls.resolve({**table, link.wraps: cls.resolve({"name": rest, **parameters})})

    @classmethod
    def _taken(cls, link: Any, parameters: dict[str, Any], but: str = "") -> dict[str, Any]:
        """Removes, and returns, the parameters that a link has."""
        own = set(map(spelling, getattr(cls._find(link), "__pydantic_fields__", ()))) - {but}
        return {key: parameters.pop(key) for key in list(parameters) if spelling(key) in own}

    @classmethod
    def _find(cls, name: Any) -> Any:
        if not isinstance(name, str):
            return name
        if plugins.is_reference(name):
            return plugins.load_reference(name)
        if name.endswith(".py"):
            raise ConfigError(f"name the {cls.kind} in that file too, as in '{name}:Name'")
        if spelling(name) in (choices := cls.built_in()):
            return choices[spelling(name)]
        installed = {spelling(key): point for key, point in plugins.installed(cls.group).items()}
        if spelling(name) not in installed:
            raise unknown(cls.kind, name, [*choices, *installed])
        return plugins.load_installed(installed[spelling(name)])

    @property
    def title(self) -> str:
        """The name that tables and messages give it."""
        inner = f"+{getattr(self, self.wraps).title}" if self.wraps else ""
        return self.label() + inner

    @property
    def code(self) -> Any:
        """The class or function that does the component's work."""
        return type(self)

    def describe(self) -> dict[str, Any]:
        code = {} if plugins.is_built_in(self.code) else {"code": digests.fingerprint(self.code)}
        return {"name": self.title, **super().describe(), **code}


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


def _descendants(cls: type[Any]) -> Iterator[type[Any]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _descendants(subclass)
