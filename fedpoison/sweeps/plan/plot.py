"""What a sweep's figure shows. It is no part of a run's key."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from fedpoison.errors import ConfigError
from fedpoison.settings import Settings
from fedpoison.settings.keys import canonical

ROUND = "round"


def _listed(keys: Any) -> Any:
    return [key for key in keys.split(",") if key.strip()] if isinstance(keys, str) else keys


class Plot(Settings):
    """`metric` against the key `along`, with a line for each value of `lines`.

    Every other swept key gives panels, and `panels` says which vary first.
    """

    metric: str | None = None
    along: str | None = None
    lines: str | None = None
    panels: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value}

    def over(self, chart: Mapping[str, Any]) -> dict[str, Any]:
        """A chart with these choices. A key that gets a new role loses its old one."""
        taken = {canonical(key) for key in (self.along, self.lines, *self.panels) if key}
        kept = {
            role: None if role in ("along", "lines") and canonical(old or "") in taken else old
            for role, old in chart.items()
        }
        kept["panels"] = [key for key in chart.get("panels", ()) if canonical(key) not in taken]
        if self.metric not in (None, chart.get("metric")):
            kept["guides"] = ()
        return kept | self.given

    def among(self, swept: Collection[str]) -> "Plot":
        """With each key spelt as it was swept."""
        spelt = {canonical(key): key for key in swept}

        def found(role: str, key: str | None) -> str | None:
            if key is None or (role == "along" and canonical(key) == ROUND):
                return key and ROUND
            if canonical(key) not in spelt:
                choices = ", ".join([*swept, *([ROUND] if role == "along" else [])]) or "none"
                raise ConfigError(f"plot.{role} = {key!r} was not swept. Choices: {choices}")
            return spelt[canonical(key)]

        along, lines = found("along", self.along), found("lines", self.lines)
        panels = [found("panels", key) for key in self.panels]
        used = [key for key in (along, lines, *panels) if key]
        if twice := [key for key in used if used.count(key) > 1]:
            raise ConfigError(f"the plot uses {twice[0]!r} twice: give each role another key")
        return Plot(metric=self.metric, along=along, lines=lines, panels=panels)
