"""The settings of local training."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from fedpoison.errors import ConfigError, brief
from fedpoison.settings import NonNegative, Positive, Settings, Steps, match_keys
from fedpoison.training.optimizer import Optimizer
from fedpoison.training.schedules import Schedule


class Local(Settings):
    """`proximal` is FedProx's μ, and `clip` the longest gradient. docs/training.md has the rest."""

    epochs: Steps | None = None
    steps: Steps | None = None
    optimizer: Optimizer
    proximal: NonNegative = 0.0
    clip: Positive | None = None

    @classmethod
    def resolve(cls, spec: Any, default: tuple[str, float]) -> "Local":
        """`schedule` may stand beside the optimizer or within it."""
        if isinstance(spec, Local):
            return spec
        if not isinstance(spec, Mapping):
            raise ConfigError(f"local must be a table, such as {{epochs = 1}}, not {brief(spec)}")
        table = match_keys(spec, [*cls.model_fields, "schedule"], "local")
        optimizer = Optimizer.resolve(table.get("optimizer"), default, local=True)
        if "schedule" in table:
            optimizer = optimizer.replace(schedule=Schedule.resolve(table.pop("schedule")))
        if table.get("steps") is None and table.get("epochs") is None:
            table["epochs"] = 1
        return cls(**table | {"optimizer": optimizer})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.epochs and self.steps:
            raise ConfigError("give local.epochs or local.steps, not both")
        if (schedule := self.optimizer.schedule).server_only:
            raise ConfigError(
                f"schedule {schedule.title!r} follows the aggregate: it is the server's"
            )
        return self

    def steps_for(self, size: int, batch: int | None) -> int:
        """Of a source with so many data."""
        return self.steps or (self.epochs or 1) * -(-size // (batch or size))
