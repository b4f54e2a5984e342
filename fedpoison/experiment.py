"""Everything that defines one run."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedpoison.clients import Attack, TargetedAttack
from fedpoison.clients.attack import check_declaration
from fedpoison.clients.levels import Level
from fedpoison.clients.poison_data import PoisonData
from fedpoison.data import Data
from fedpoison.data.partitions import IID, Partition
from fedpoison.data.synthetic import Synthetic
from fedpoison.errors import ConfigError, brief
from fedpoison.models import Model
from fedpoison.models.parameters import Parameters, check_parameters
from fedpoison.settings import (
    Added,
    Amount,
    Count,
    NonNegative,
    Positive,
    PositiveCount,
    Seed,
    Settings,
    Word,
    is_same_each_round,
)
from fedpoison.strategies import Mean, Rule
from fedpoison.training.constraints import Constraint
from fedpoison.training.optimizer import Optimizer

MAX_ROUNDS = 10_000_000
_CHEAP_ENTRIES = 1_000_000


class Experiment(Settings):
    """One training run, checked as it is made. docs/scenarios.md explains each key.

    A component is given as a name, as a table of its name and parameters, or as an object.
    """

    data: Annotated[Data, BeforeValidator(Data.resolve)]
    model: Annotated[Model, BeforeValidator(Model.resolve)]
    strategy: Annotated[Rule, BeforeValidator(Rule.resolve)] = Mean()

    attack: Attack | None = None
    poisons: Count = 0
    level: Annotated[Literal["gradient", "data"], Word] = "gradient"
    poison_data: PoisonData = PoisonData()

    sources: PositiveCount | None = None
    partition: Annotated[Partition, BeforeValidator(Partition.resolve)] = IID()
    sampled: PositiveCount | None = None
    sample_attackers: bool = False
    batch: PositiveCount | None = None
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.0
    local_steps: Annotated[PositiveCount, Field(le=MAX_ROUNDS)] = 1
    local_lr: Positive | None = None

    optimizer: Optimizer = Field(default={}, validate_default=True)
    ridge: Amount = 0.0
    constraint: Constraint | None = None
    start: Parameters = "untrained"
    rounds: Annotated[PositiveCount, Field(le=MAX_ROUNDS)] = 500
    tolerance: NonNegative = 1e-5
    stop_norm: Amount = 0.0

    validation: Count = 0
    evaluate_every: PositiveCount | None = None
    average_last: Annotated[PositiveCount, Added] = 1
    diagnostics: bool | None = None
    dtype: Annotated[Literal["float32", "float64"], Word] = "float32"
    seed: Seed = 0

    @field_validator("attack", "constraint", mode="before")
    @classmethod
    def _resolve_if_given(cls, spec: Any, info: ValidationInfo) -> Any:
        kind = Attack if info.field_name == "attack" else Constraint
        absent = spec is None or (isinstance(spec, str) and spec.strip().lower() == "none")
        return None if absent else kind.resolve(spec)

    @field_validator("poison_data", mode="before")
    @classmethod
    def _resolve_poison_data(cls, spec: Any) -> Any:
        return PoisonData(**spec) if isinstance(spec, Mapping) else spec

    @field_validator("optimizer", mode="before")
    @classmethod
    def _resolve_optimizer(cls, spec: Any, info: ValidationInfo) -> Optimizer:
        return Optimizer.resolve(spec, info.data.get("model", Model).default_optimizer)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        self.model.check(self.data)
        self.model.parameter_count(self.data)
        check_parameters(self.start, "start", self.data, self.model)
        _check_sharing(self)
        _check_range(self)
        _check_attack(self)
        self.rule.check(self.rows)
        if self.stop_norm and not self.full_batch:
            raise ConfigError("stop_norm needs all the data in each round: no batch or sampling")
        if self.stop_norm and self.momentum:
            raise ConfigError("stop_norm is for gradients, but momentum sends their past mean")
        return self

    @property
    def rule(self) -> Rule:
        """The strategy. Unless it has an f, that is the number of attackers due in a round."""
        if self.sampled and self.sources and self.sample_attackers:
            share = Fraction(self.poisons, self.sources + self.poisons)
            return self.strategy.assuming(math.ceil(self.sampled * share))
        return self.strategy.assuming(self.poisons)

    @property
    def target(self) -> Parameters | None:
        targeted = isinstance(self.attack, TargetedAttack)
        return self.attack.aim(self.data, self.model) if targeted else None  # type: ignore[union-attr]

    @property
    def honest_data(self) -> int:
        """How many data the clients hold. Synthetic validation data are drawn apart."""
        return self.data.count - (0 if isinstance(self.data, Synthetic) else self.validation)

    @property
    def data_per_attacker(self) -> int:
        """By default, as many as an honest participant holds on average."""
        return self.poison_data.size or self.honest_data // (self.sources or self.honest_rows)

    def amount(self, value: float | str) -> float:
        """`ridge` or `stop_norm` as a number: n is the count of honest data."""
        if isinstance(value, str):
            return float(value.partition("/")[0]) / math.sqrt(self.honest_data)
        return value

    @property
    def honest_rows(self) -> int:
        """The most honest participants in a round."""
        return self.sampled or self.sources or self.batch or self.honest_data

    @property
    def rows(self) -> int:
        """The number of participants in each round."""
        return self.honest_rows + (0 if self.sample_attackers else self.poisons)

    @property
    def full_batch(self) -> bool:
        """Whether every round uses all the data."""
        held = self.honest_data
        if self.sources:
            held = self.partition.largest(held, self.sources)
        return self.sampled is None and (self.batch is None or self.batch >= held)

    @property
    def steady(self) -> bool:
        """Whether every round is known to play alike, so that a small step means the end."""
        if self.attack and self.poisons:
            batched = self.attack.uses_data and 0 < (self.batch or 0) < self.data_per_attacker
            if batched or not is_same_each_round(self.attack):
                return False
        return self.full_batch and is_same_each_round(self.strategy)

    @property
    def diagnosed(self) -> bool:
        """By default not in large per-datum runs, where the honest mean is a third of a round."""
        if self.diagnostics is not None:
            return self.diagnostics
        entries = self.honest_rows * self.model.parameter_count(self.data)
        return bool(self.sources) or entries <= _CHEAP_ENTRIES

    @property
    def torch_dtype(self) -> torch.dtype:
        return getattr(torch, self.dtype)


def _check_range(e: Experiment) -> None:
    """A step multiplies by these numbers in the run's own dtype."""
    factors = {f"optimizer.{key}": value for key, value in e.optimizer.describe().items()}
    largest = torch.finfo(e.torch_dtype).max
    for key, value in (factors | {"local_lr": e.local_lr, "ridge": e.amount(e.ridge)}).items():
        if isinstance(value, int | float) and abs(value) > largest:
            raise ConfigError(
                f"{key} = {brief(value)} is past {largest:.2g}, the largest {e.dtype}"
            )


def _check_sharing(e: Experiment) -> None:
    if e.honest_data < 1:
        raise ConfigError(f"validation = {e.validation} leaves none of the {e.data.count} data")
    for key in ("sources", "batch"):
        if (getattr(e, key) or 0) > e.honest_data:
            raise ConfigError(f"{key} = {getattr(e, key)}, but there are {e.honest_data} data")
    if e.sample_attackers and e.sampled is None:
        raise ConfigError("sample_attackers needs `sampled`, the number of sources in a round")
    if e.sources is not None:
        e.partition.check(e.data, e.sources)
        population = e.sources + e.poisons * e.sample_attackers
        if (e.sampled or 0) > population:
            raise ConfigError(f"sampled = {e.sampled}, but there are {population} sources")
        return
    for_sources = {
        "partition": e.partition != IID(),
        "sampled": e.sampled,
        "momentum": e.momentum,
        "local_steps": e.local_steps > 1,
        "poison_data.size": e.poison_data.size,
        "data.heterogeneity": getattr(e.data, "heterogeneity", 0),
    }
    for key in filter(for_sources.get, for_sources):
        raise ConfigError(f"{key} needs `sources`: without it, each datum is a participant")


def _check_attack(e: Experiment) -> None:
    if e.attack is None:
        if e.poisons:
            choices = ", ".join(sorted(Attack.built_in()))
            raise ConfigError(f"poisons = {e.poisons} needs an attack, such as: {choices}")
        return
    check_declaration(e.attack, e.data, e.model)
    e.attack.check(e.data, e.model, e.rule)
    if e.target is not None:
        check_parameters(e.target, "target", e.data, e.model)
    Level.resolve(e.level).check(e.attack, e.model, e.poison_data, one_step=e.local_steps == 1)
