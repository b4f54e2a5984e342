"""Frozen, validated settings."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
)

from fedpoison.errors import ConfigError, PluginError, brief, cause_of, unknown
from fedpoison.settings.values import spelling

_ELSEWHERE = {  # what papers and other libraries call our keys
    **dict.fromkeys(["lr", "learning-rate"], "optimizer.lr"),
    **dict.fromkeys(["clients", "num-clients", "nodes"], "sources"),
    **dict.fromkeys(["sandboxed", "sandboxing", "sandbox", "pooled"], "sources"),
    **dict.fromkeys(["attackers", "byzantine"], "poisons"),
    **dict.fromkeys(["aggregator", "rule"], "strategy"),
    "f": "strategy.f",
    **dict.fromkeys(["omega", "ω"], "data.decay"),
    **dict.fromkeys(["epochs", "local-epochs"], "local.epochs"),
}


def match_keys(given: Mapping[str, Any], known: Iterable[str], owner: str) -> dict[str, Any]:
    """The same table with each key spelt as in `known`. Any other key is an error."""
    known = list(known)
    keys = {spelling(key): key for key in known}
    matched: dict[str, Any] = {}
    for typed, value in given.items():
        key = typed if typed in known else keys.get(spelling(typed))
        if key is None:
            path = _ELSEWHERE.get(spelling(typed), "")
            for ours in (path, path.partition(".")[2]):
                if ours.partition(".")[0] in known:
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

    def _as_given(self) -> dict[str, Any]:
        """The settings that were given, from which an equal one can be made."""
        return {key: getattr(self, key) for key in self.model_fields_set}

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return type(self)(**{**self._as_given(), **changes})

    def describe(self) -> dict[str, Any]:
        """Every setting, defaults included, with components as tables."""
        values = ((key, getattr(self, key)) for key in type(self).model_fields)
        return {
            key: value.describe() if isinstance(value, Settings) else value for key, value in values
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
