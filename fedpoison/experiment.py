"""Everything that defines one run."""

from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from fedpoison.clients import Attack
from fedpoison.data import Data
from fedpoison.errors import ConfigError
from fedpoison.models import Model
from fedpoison.optimizer import Optimizer
from fedpoison.settings import Count, NonNegative, PositiveCount, Settings, Word
from fedpoison.strategies import Mean, Rule

MAX_ROUNDS = 10_000_000


class Experiment(Settings):
    """One training run, checked as it is made. docs/scenarios.md explains each key.

    A component is given as a name, as a table of its name and parameters, or as an object.
    """

    data: Annotated[Data, BeforeValidator(Data.resolve)]
    model: Annotated[Model, BeforeValidator(Model.resolve)]
    strategy: Annotated[Rule, BeforeValidator(Rule.resolve)] = Mean()
    attack: Attack | None = None
    poisons: Count = 0
    sources: PositiveCount | None = None
    batch: PositiveCount | None = None
    optimizer: Optimizer = Field(default={}, validate_default=True)
    ridge: NonNegative = 0.0
    rounds: Annotated[PositiveCount, Field(le=MAX_ROUNDS)] = 500
    tolerance: NonNegative = 1e-5
    evaluate_every: PositiveCount | None = None
    dtype: Annotated[Literal["float32", "float64"], Word] = "float32"
    seed: Count = 0

    @field_validator("attack", mode="before")
    @classmethod
    def _resolve_attack(cls, spec: Any) -> Attack | None:
        return None if spec is None else Attack.resolve(spec)

    @field_validator("optimizer", mode="before")
    @classmethod
    def _resolve_optimizer(cls, spec: Any, info: ValidationInfo) -> Optimizer:
        return Optimizer.resolve(spec, info.data.get("model", Model).default_optimizer)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        self.model.check(self.data)
        self.model.parameter_count(self.data)
        for key in ("sources", "batch"):
            if (getattr(self, key) or 0) > self.data.count:
                raise ConfigError(
                    f"{key} = {getattr(self, key)}, but there are {self.data.count} data"
                )
        if self.poisons and self.attack is None:
            choices = ", ".join(Attack.built_in())
            raise ConfigError(f"poisons = {self.poisons} needs an attack, such as: {choices}")
        if self.attack is not None:
            self.attack.check(self.data, self.model, self.rule)
        self.rule.check(self.honest_rows + self.poisons)
        return self

    @property
    def rule(self) -> Rule:
        """The strategy, with `poisons` as its f unless it has one of its own."""
        return self.strategy.assuming(self.poisons)

    @property
    def honest_rows(self) -> int:
        """The number of honest participants in each round."""
        return self.sources or self.batch or self.data.count

    @property
    def full_batch(self) -> bool:
        return self.batch is None or self.batch * (self.sources or 1) >= self.data.count

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)
