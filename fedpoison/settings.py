"""Frozen, validated settings, and components that can be chosen by name."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fedpoison import plugins
from fedpoison.errors import ConfigError, unknown


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"input should be a number, not {value}")
    return value


Count = Annotated[int, Field(ge=0), BeforeValidator(_not_bool)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_not_bool)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_bool)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_bool)]


def spelling(name: object) -> str:
    """A name as it is registered, however it was typed: `Fashion_MNIST` is `fashion-mnist`."""
    return str(name).strip().lower().replace("_", "-").replace(" ", "-")


Word = BeforeValidator(spelling)


def match_keys(given: Mapping[str, Any], known: Iterable[str], owner: str) -> dict[str, Any]:
    """The same table with each key spelt as in `known`. Any other key is an error."""
    known = list(known)
    keys = {spelling(key): key for key in known}
    matched: dict[str, Any] = {}
    for typed, value in given.items():
        key = typed if typed in known else keys.get(spelling(typed))
        if key is None:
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

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**match_keys(values, type(self).model_fields, self.label()))
        except ValidationError as error:
            raise ConfigError(_explain(self.label(), error)) from None

    @classmethod
    def label(cls) -> str:
        return cls.__name__.lower()

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return type(self)(
            **{**{key: getattr(self, key) for key in self.model_fields_set}, **changes}
        )

    def describe(self) -> dict[str, Any]:
        """Every setting, defaults included, with components as tables."""
        return {key: v.describe() if isinstance(v, Settings) else v for key, v in self}


def _explain(owner: str, error: ValidationError) -> str:
    problem = error.errors()[0]
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, ConfigError):
        return str(cause)
    subject = f"{owner} key {problem['loc'][0]!r}" if problem["loc"] else owner
    if problem["type"] == "missing":
        return f"{subject} is missing"
    message = f"{problem['msg'][0].lower()}{problem['msg'][1:]}, not {problem['input']!r}"
    return f"{subject}: {cause or message}"


class Component(Settings):
    """A part of an experiment, given as a name, a table of name and parameters, or an object."""

    kind: ClassVar[str]
    name: ClassVar[str]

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
    def resolve(cls, spec: Any) -> Self:
        if isinstance(spec, cls):
            return spec
        if isinstance(spec, str | type):
            spec = {"name": spec}
        if not isinstance(spec, Mapping):
            raise ConfigError(f"{cls.kind} must be a name, a table or a {cls.__name__}: {spec!r}")
        parameters = {"name" if spelling(key) == "name" else key: v for key, v in spec.items()}
        if "name" not in parameters:
            raise ConfigError(f"{cls.kind} needs a name: one of {', '.join(cls.built_in())}")
        return cls._named(parameters.pop("name"))(**parameters)

    @classmethod
    def _named(cls, name: Any) -> type[Self]:
        if plugins.is_reference(name):
            name = plugins.load_class(name, cls)
        if isinstance(name, type) and issubclass(name, cls):
            return name
        choices = cls.built_in()
        if spelling(name) not in choices:
            raise unknown(cls.kind, name, choices)
        return choices[spelling(name)]

    def describe(self) -> dict[str, Any]:
        code = {} if plugins.is_built_in(type(self)) else {"code": plugins.fingerprint(type(self))}
        return {"name": self.label(), **super().describe(), **code}


def _descendants(cls: type[Any]) -> Iterator[type[Any]]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _descendants(subclass)
