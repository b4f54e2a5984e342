"""Everything that defines one run."""

import math
from collections.abc import Generator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fedpoison.algorithms import Algorithm, FedAvg, FedSGD
from fedpoison.algorithms.method import Method
from fedpoison.clients import Attack, Benign
from fedpoison.clients.threat import Threat, is_honest
from fedpoison.clients.tools.poison_data import PoisonData
from fedpoison.data import Arrays, Data
from fedpoison.data.lazy import Lazy
from fedpoison.data.partitions import IID, Partition
from fedpoison.data.partitions.groups import ByGroup
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.data.torch_datasets import refreshed
from fedpoison.errors import ConfigError
from fedpoison.experiment import checks, personal
from fedpoison.experiment.assumed_f import rule_in_effect
from fedpoison.experiment.compromised import Compromised, numbered
from fedpoison.experiment.label_reading import with_labels_read
from fedpoison.experiment.next_token import with_next_tokens
from fedpoison.experiment.own_metrics import OwnMetrics, own_metrics
from fedpoison.experiment.shares import CountOrShare, Share
from fedpoison.models import Model
from fedpoison.models.base import Buffers
from fedpoison.models.modules.objective import Loss
from fedpoison.models.parameters import Parameters
from fedpoison.models.task import LearningTask
from fedpoison.population.attack_rounds import AttackRounds
from fedpoison.population.plan import Population
from fedpoison.run_setup import Monitoring, Setup
from fedpoison.settings import (
    Amount,
    Count,
    NonNegative,
    Positive,
    PositiveCount,
    Seed,
    Settings,
    Steps,
    Word,
    plugins,
    spelling,
)
from fedpoison.settings.component import has_users_code
from fedpoison.settings.keys import POOLED
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.strategies import Mean, Rule
from fedpoison.support.streams import holding
from fedpoison.support.surroundings import usual_torch
from fedpoison.training.augment import Augment, optional_augment
from fedpoison.training.constraints import Constraint
from fedpoison.training.local import Local
from fedpoison.training.optimizer import Optimizer
from fedpoison.training.send.base import Send, optional_send

_PARTS = ("task", "population", "method", "threat", "setup")


class Experiment(Settings):
    """One training run, checked as it is made. docs/scenarios.md explains each key.

    A component is given as a name, as a table of its name and parameters, or as an object. The keys
    are resolved once into the parts of a `Setup`, and a run sees only those.

    Examples:
        >>> import fedpoison as fp
        >>> clean = fp.Experiment(data="logistic", model="logistic", sources=20)
        >>> clean.replace(attack="alie", poisons="20%", strategy="cwtm").poisons
        5
    """

    lazy: bool | None = None  # first, since it decides how `data` is read
    data: Data
    normalize: bool = False
    augment: Annotated[Augment | None, BeforeValidator(optional_augment)] = None
    model: Annotated[Model, BeforeValidator(Model.resolve)]
    loss: Loss | None = None
    buffers: Annotated[Buffers, Word] | None = None
    strategy: Annotated[Rule, BeforeValidator(Rule.resolve)] = Mean()

    attack: Attack | None = None
    poisons: CountOrShare = 0
    level: Annotated[Literal["gradient", "data"], Word] = "gradient"
    poison_data: PoisonData = PoisonData()
    compromised: Compromised = False
    attack_rounds: Annotated[AttackRounds | None, BeforeValidator(AttackRounds.resolve)] = None
    placed: PositiveCount | None = None

    sources: PositiveCount | None = None
    partition: Annotated[Partition, BeforeValidator(Partition.resolve)] = IID()
    sampled: PositiveCount | None = None
    sample_attackers: bool = False
    availability: Annotated[Positive, Field(le=1)] = 1.0
    batch: PositiveCount | None = None
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.0
    local_steps: Steps = 1
    local_lr: Positive | None = None
    local: Local | None = None
    algorithm: Algorithm | None = None
    send: Annotated[Send | None, BeforeValidator(optional_send)] = None

    optimizer: Optimizer = Field(default={}, validate_default=True)
    ridge: Amount = 0.0
    constraint: Constraint | None = None
    start: Parameters = "untrained"
    rounds: Steps = 500
    tolerance: NonNegative = 1e-5
    stop_norm: Amount = 0.0

    validation: Count = 0
    evaluate_every: PositiveCount | None = None
    average_last: PositiveCount = 1
    metrics: Annotated[OwnMetrics | None, BeforeValidator(own_metrics)] = None
    diagnostics: bool | None = None
    trace: bool = False
    dtype: Annotated[Literal["float32", "float64"], Word] = "float32"
    seed: Seed = 0

    def __init__(self, /, **values: Any) -> None:
        with usual_torch():  # the checks read the data, and try the model
            super().__init__(**values)

    @field_validator("algorithm", "attack", "constraint", mode="before")
    @classmethod
    def _resolve_if_given(cls, spec: Any, info: ValidationInfo) -> Any:
        kind: Any = {"algorithm": Algorithm, "attack": Attack}.get(
            info.field_name or "", Constraint
        )
        absent = spec is None or (isinstance(spec, str) and spec.strip().lower() == "none")
        return None if absent else kind.resolve(spec)

    @field_validator("sources", mode="before")
    @classmethod
    def _none_if_pooled(cls, spec: Any) -> Any:
        return None if isinstance(spec, str) and spelling(spec) in (POOLED, "none") else spec

    @field_validator("poison_data", mode="before")
    @classmethod
    def _resolve_poison_data(cls, spec: Any) -> Any:
        return PoisonData(**spec) if isinstance(spec, Mapping) else spec

    @field_validator("data", mode="before")
    @classmethod
    def _resolve_data(cls, spec: Any, info: ValidationInfo) -> Data:
        lazy = info.data.get("lazy")
        if lazy is None or (isinstance(spec, Data) and lazy == isinstance(spec, Lazy)):
            return Data.resolve(spec)
        table = dict(spec) if isinstance(spec, Mapping) else {"name": spec}
        name = table.get("name")
        if not isinstance(name, Data) and not (isinstance(name, str) and ".py:" not in name):
            return Data.resolve({**table, "lazy": lazy})
        if lazy or isinstance(name, Lazy):
            raise ConfigError("lazy is for a torch Dataset, as it is before fedpoison has read it")
        return Data.resolve(spec)

    @field_validator("loss", mode="before")
    @classmethod
    def _resolve_loss(cls, spec: Any) -> Any:
        if isinstance(spec, str) and spelling(spec) == "none":
            return None
        return plugins.load_reference(spec) if plugins.is_reference(spec) else spec

    @field_validator("local", mode="before")
    @classmethod
    def _resolve_local(cls, spec: Any, info: ValidationInfo) -> Local | None:
        if spec is None or (isinstance(spec, str) and spelling(spec) == "none"):
            return None
        return Local.resolve(spec, info.data.get("model", Model).default_optimizer)

    @field_validator("optimizer", mode="before")
    @classmethod
    def _resolve_optimizer(cls, spec: Any, info: ValidationInfo) -> Optimizer:
        usual = info.data.get("model", Model).default_optimizer
        return Optimizer.resolve(spec, ("sgd", 1.0) if info.data.get("local") else usual)

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        # None of these becomes a given key, so that a changed copy works them out anew.
        grouped = isinstance(self.data, Arrays) and self.data.groups is not None
        if grouped and "partition" not in self.model_fields_set:
            vars(self)["partition"] = ByGroup()
        if self.sources is None:
            vars(self)["sources"] = self.partition.sources(self.data)
            self.model_fields_set.discard("sources")
        if isinstance(self.compromised, tuple) and "poisons" not in self.model_fields_set:
            vars(self)["poisons"] = len(self.compromised)
        if isinstance(share := self.poisons, Share):
            self._settle(poisons=share.count(self.population), _share=share.typed)
        with holding(Holdings(*self._users_code()).generators):  # the checks try the user's model
            self._settle(data=with_labels_read(self.data, self.model, self.loss))
            checks.check(self)
            self._settle(data=with_next_tokens(self.task))
        return self

    def __iter__(self) -> Generator[tuple[str, Any], None, None]:
        return (pair for pair in super().__iter__() if pair[0] not in _PARTS)

    def _as_given(self) -> dict[str, Any]:
        share = {"poisons": vars(self)["_share"]} if "_share" in vars(self) else {}
        return super()._as_given() | share

    def refreshed(self) -> Self:
        """With its data as they are now, if they have been edited since it was made."""
        with usual_torch():
            data = refreshed(self.data)
        return self if data is self.data else self.replace(data=data)

    def with_attackers_behaving(self) -> Self:
        """The same federation, in which the attackers train honestly on their own data."""
        own_data = PoisonData(size=self.poison_data.size, skewed=self.poison_data.skewed)
        return self.replace(
            attack=Benign(), poisons=self.poisons, level="gradient", poison_data=own_data
        )

    @property
    def rule(self) -> Rule:
        """The strategy, with an f that its rounds are unlikely to exceed, unless it has its own."""
        return self.method.rule

    @property
    def honest_rows(self) -> int:
        """The most honest participants in a round."""
        return self.population.honest_rows

    @cached_property
    def task(self) -> LearningTask:
        return LearningTask(
            **self._values("data model loss start validation normalize"),
            buffers=self.buffers or ("sent" if self.local else None),
            dtype=getattr(torch, self.dtype),
            kept=personal.kept_by(self.algorithm, self.model, self.data),
        )

    @cached_property
    def population(self) -> Population:
        behave = not (self.attack and self.poisons) or is_honest(
            self.attack, self.level, self.poison_data
        )
        held_out = 0 if isinstance(self.data, Synthetic) else self.validation  # or drawn apart
        return Population(
            **self._values("seed sources partition batch sampled availability"),
            **self._values("poisons sample_attackers placed"),
            compromised=bool(self.compromised),
            named=numbered(self.compromised, self.data, self.partition, self.sources),
            honest_data=self.data.count - held_out,
            attacker_size=self.poison_data.size,
            attack_rounds=() if behave else (self.attack_rounds or AttackRounds()).of(self.rounds),
        )

    @cached_property
    def method(self) -> Method:
        return Method(
            **self._values("local local_steps momentum send augment optimizer constraint rounds"),
            algorithm=self.algorithm or (FedAvg() if self.local else FedSGD()),
            local_lr=self.local_lr or self.optimizer.lr,
            rule=rule_in_effect(self.strategy, self.population, self.rounds),
            ridge=self._amount(self.ridge),
        )

    @cached_property
    def threat(self) -> Threat:
        return Threat(
            **self._values("attack level poison_data task population"),
            is_scheduled=self.attack_rounds is not None,
            ever_behave=len(self.population.attack_rounds) < self.rounds,
        )

    @cached_property
    def setup(self) -> Setup:
        """All of its parts, as an engine takes them."""
        monitoring = Monitoring(
            **self._values("evaluate_every average_last diagnostics trace tolerance"),
            metrics=self.metrics or {},
            stop_norm=self._amount(self.stop_norm),
        )
        parts = self._values("seed task population method threat")
        return Setup(**parts, monitoring=monitoring, users_code=self._users_code())

    def _values(self, keys: str) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys.split()}

    def _users_code(self) -> tuple[Any, ...]:
        optimizer = self.local and self.local.optimizer.own
        functions = filter(None, [self.loss, optimizer, *(self.metrics or {}).values()])
        return (*(value for _, value in self if has_users_code(value)), *functions)

    def _amount(self, value: float | str) -> float:
        """`ridge` or `stop_norm` as a number: n is the count of honest data."""
        if isinstance(value, str):
            return float(value.partition("/")[0]) / math.sqrt(self.population.honest_data)
        return value

    def _settle(self, **values: Any) -> None:
        """Gives keys their final values, from which the parts are resolved anew."""
        vars(self).update(values)
        for part in _PARTS:
            vars(self).pop(part, None)
