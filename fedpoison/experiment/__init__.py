"""Everything that defines one run."""

import math
from collections.abc import Mapping, Sequence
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

from fedpoison.clients import Attack, Benign, GradientCancelling, Knowledge, TargetedAttack
from fedpoison.clients.tools.inversions import ClosedForm
from fedpoison.clients.tools.poison_data import PoisonData
from fedpoison.data import Arrays, Data
from fedpoison.data.batches import Batches
from fedpoison.data.lazy import Lazy
from fedpoison.data.partitions import IID, Partition
from fedpoison.data.partitions.groups import ByGroup
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.data.torch_datasets import refreshed
from fedpoison.errors import ConfigError
from fedpoison.experiment import checks
from fedpoison.experiment.assumed_f import rule_in_effect
from fedpoison.experiment.next_token import with_next_tokens
from fedpoison.experiment.own_metrics import OwnMetrics, own_metrics
from fedpoison.experiment.shares import CountOrShare, Share
from fedpoison.experiment.users_code import users_parts
from fedpoison.models import Model
from fedpoison.models.base import Buffers, Options
from fedpoison.models.modules.objective import Loss
from fedpoison.models.parameters import Parameters
from fedpoison.models.weights import Weights
from fedpoison.population.attack_rounds import AttackRounds
from fedpoison.population.plan import Attendance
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
    is_same_each_round,
    plugins,
    spelling,
)
from fedpoison.settings.keys import POOLED
from fedpoison.settings.plugins.holdings import Holdings
from fedpoison.strategies import Mean, Rule
from fedpoison.support.streams import holding
from fedpoison.support.surroundings import usual_torch
from fedpoison.training.constraints import Constraint
from fedpoison.training.local import Local
from fedpoison.training.optimizer import Optimizer
from fedpoison.training.schedules import Constant
from fedpoison.training.send.base import Send, optional_send

_CHEAP_ENTRIES = 1_000_000


class Experiment(Settings):
    """One training run, checked as it is made. docs/scenarios.md explains each key.

    A component is given as a name, as a table of its name and parameters, or as an object.

    Examples:
        >>> import fedpoison as fp
        >>> clean = fp.Experiment(data="logistic", model="logistic", sources=20)
        >>> clean.replace(attack="alie", poisons="20%", strategy="cwtm").poisons
        5
    """

    lazy: bool | None = None  # first, since it decides how `data` is read
    data: Data
    model: Annotated[Model, BeforeValidator(Model.resolve)]
    loss: Loss | None = None
    buffers: Annotated[Buffers, Word] | None = None
    strategy: Annotated[Rule, BeforeValidator(Rule.resolve)] = Mean()

    attack: Attack | None = None
    poisons: CountOrShare = 0
    level: Annotated[Literal["gradient", "data"], Word] = "gradient"
    poison_data: PoisonData = PoisonData()
    compromised: bool = False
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

    @field_validator("attack", "constraint", mode="before")
    @classmethod
    def _resolve_if_given(cls, spec: Any, info: ValidationInfo) -> Any:
        kind = Attack if info.field_name == "attack" else Constraint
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
        if isinstance(share := self.poisons, Share):
            vars(self).update(poisons=share.count(self), _share=share.typed)
        with holding(Holdings(*users_parts(self)).generators):  # the checks try the user's model
            checks.check(self)
            vars(self)["data"] = with_next_tokens(self)
        return self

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

    def attendance(self) -> Attendance:
        """Who takes part in which round."""
        pooled = self.sources is None and not self.full_batch and self.batch
        return Attendance(
            seed=self.seed,
            participants=self.sources or self.honest_data,
            poisons=self.poisons,
            sampled=self.sampled,
            draws_attackers=self.draws_attackers,
            compromised=self.compromised,
            attack_rounds=self.attacked_rounds,
            placed=self.placed,
            pool=Batches(self.honest_data, pooled, self.seed) if pooled else None,
            availability=self.availability,
        )

    @property
    def model_options(self) -> Options:
        """With the first way with buffers that applies, unless one is given."""
        start = self.start if isinstance(self.start, Weights) else None
        buffers = self.buffers or ("sent" if self.local else None)
        if buffers is None:
            trained = self.model.has_trained_statistics(self.data, start)
            buffers = "frozen" if trained else "calibrated"
        return Options(loss=self.loss, buffers=buffers, start=start)

    @property
    def data_at_once(self) -> int:
        """About the most training data that one step reads."""
        each = self.honest_data // (self.sources or 1)
        return min(each, self.batch or each) * (
            1 if self.local else self.sampled or self.sources or 1
        )

    @property
    def rule(self) -> Rule:
        """The strategy, with an f that its rounds are unlikely to exceed, unless it has its own."""
        return self._rule

    @cached_property
    def _rule(self) -> Rule:
        return rule_in_effect(self)

    @property
    def draws_attackers(self) -> bool:
        """Whether attackers are sampled as the honest are, and so may miss a round."""
        return bool(self.sampled and (self.sample_attackers or self.compromised or self.placed))

    @property
    def participants(self) -> int:
        """How many there are in all, with the attackers."""
        return (self.sources or self.honest_data) + (0 if self.compromised else self.poisons)

    @property
    def attacked_rounds(self) -> Sequence[int]:
        """Those in which the attackers do not just behave, in increasing order."""
        plain = self.level == "gradient" and not self.poison_data.bounds_or_fixes
        if not (self.attack and self.poisons) or (type(self.attack) is Benign and plain):
            return ()
        return (self.attack_rounds or AttackRounds()).of(self.rounds)

    @property
    def attackers_train(self) -> bool:
        """Whether they use their data: to attack, or in rounds in which they behave."""
        behave = len(self.attacked_rounds) < self.rounds
        return bool(self.poisons and (behave or (self.attack and self.attack.uses_data)))

    @property
    def attackers_are_skewed(self) -> bool:
        """Whether they join with data that differ from the pool's, as an honest source's do."""
        if not (self.attack and self.poisons and self.poison_data.skewed) or self.compromised:
            return False
        knows_data = Knowledge.OWN_DATA in self.attack.knows or self.level == "data"
        heterogeneity = self.data.heterogeneity if isinstance(self.data, Synthetic) else 0
        sources_differ = type(self.partition) is not IID or heterogeneity > 0
        return bool(sources_differ and (self.attackers_train or knows_data))

    @property
    def crafts(self) -> bool:
        """Whether the attack optimises one fixed set of data."""
        return isinstance(self.attack, GradientCancelling)

    @property
    def has_closed_form(self) -> bool:
        """Whether gradients that are turned into data are so by a formula."""
        return type(self.poison_data.inversion_for(self.data, self.model)) is ClosedForm

    @property
    def keeps_poisons(self) -> bool:
        """Whether its result holds the attackers' data."""
        return bool(self.attack and self.poisons) and (self.level == "data" or self.crafts)

    @property
    def target(self) -> Parameters | None:
        """The model that the attack wants, if it has one."""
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
        return self.honest_rows + (0 if self.draws_attackers or self.compromised else self.poisons)

    @property
    def full_batch(self) -> bool:
        """Whether every round uses all the data."""
        held = self.honest_data
        if self.sources:
            held = self.partition.largest(held, self.sources)
        everyone = self.sampled is None and self.availability == 1
        return everyone and (self.batch is None or self.batch >= held)

    @property
    def tests_convergence(self) -> bool:
        """Whether a small aggregate means anything. Updates also shrink as their rate falls."""
        decays = self.local and type(self.local.optimizer.schedule) is not Constant
        return self.full_batch and not decays

    @property
    def steady(self) -> bool:
        """Whether every round is known to play alike, so that a small step means the end."""
        if self.attack_rounds or self.send:
            return False
        if self.attack and self.poisons:
            batched = self.attack.uses_data and 0 < (self.batch or 0) < self.data_per_attacker
            settled = self.attack.data_only or self.has_closed_form or self.poison_data.fixed
            searches = self.level == "data" and not settled
            if batched or searches or not is_same_each_round(self.attack):
                return False
        augmented = isinstance(self.data, Lazy)
        return self.tests_convergence and is_same_each_round(self.strategy) and not augmented

    @property
    def diagnosed(self) -> bool:
        """By default not in large per-datum runs, where the honest mean is a third of a round."""
        if self.diagnostics is not None:
            return self.diagnostics
        entries = self.honest_rows * self.model.parameter_count(self.data)
        return bool(self.sources) or entries <= _CHEAP_ENTRIES

    @property
    def torch_dtype(self) -> torch.dtype:
        """`dtype`, as PyTorch's."""
        return getattr(torch, self.dtype)
