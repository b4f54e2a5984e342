"""An experiment's keys, resolved into the few frozen parts that a run is built from."""

from dataclasses import dataclass
from typing import Any

from fedpoison.algorithms.method import Method
from fedpoison.clients.threat import Threat
from fedpoison.data.lazy import Lazy
from fedpoison.models.task import LearningTask
from fedpoison.population.plan import Population
from fedpoison.settings import is_same_each_round
from fedpoison.training.schedules import Constant

_CHEAP_ENTRIES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Monitoring:
    """What is measured of a run, and when it counts as converged."""

    evaluate_every: int | None
    average_last: int
    metrics: dict[str, Any]  # the user's functions by name. A built-in one has None
    diagnostics: bool | None
    trace: bool
    tolerance: float
    stop_norm: float


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that an engine or a metric knows of a run. `users_code` is whatever holds any."""

    seed: int
    task: LearningTask
    population: Population
    method: Method
    threat: Threat
    monitoring: Monitoring
    users_code: tuple[Any, ...]

    @property
    def tests_convergence(self) -> bool:
        """Whether a small aggregate means anything. Updates also shrink as their rate falls,
        and they tell nothing of the sources' own models.
        """
        local = self.method.local
        decays = local and type(local.optimizer.schedule) is not Constant
        return self.population.full_batch and not (decays or self.has_personal_models)

    @property
    def may_stop_early(self) -> bool:
        """Whether every round is known to play alike, so that a small step means the end."""
        method = self.method
        return (
            self.tests_convergence
            and is_same_each_round(method.algorithm)
            and is_same_each_round(method.rule)
            and self.threat.is_same_each_round
            and method.send is None
            and self.repeats_its_data
        )

    @property
    def repeats_its_data(self) -> bool:
        """Whether every round trains on the very same inputs."""
        varied = self.method.augment or isinstance(self.task.data, Lazy)
        return self.population.full_batch and not varied

    @property
    def has_personal_models(self) -> bool:
        """Whether each source has a model, or some layers, of its own."""
        return bool(self.task.kept) or self.method.algorithm.personalises

    @property
    def diagnosed(self) -> bool:
        """By default not in large per-datum runs, where the honest mean is a third of a round."""
        if self.monitoring.diagnostics is not None:
            return self.monitoring.diagnostics
        entries = self.population.honest_rows * self.task.dim
        return bool(self.population.sources) or entries <= _CHEAP_ENTRIES

    @property
    def data_at_once(self) -> int:
        """About the most training data that one step reads."""
        population = self.population
        each = population.honest_data // (population.sources or 1)
        together = 1 if self.method.local else population.sampled or population.sources or 1
        return min(each, population.batch or each) * together

    def check_batches(self) -> None:
        """Only once it is to be trained, since it may be a base for others that have `sources`."""
        task, population = self.task, self.population
        task.model.check_buffers(task.data, task.options)
        if population.sources is None:
            task.check_batch(1, "without `sources` each datum is a participant")
            return
        task.check_batch(population.batch or 2, "batch = 1")
        task.check_batch(
            population.honest_data // population.sources, "a source would hold one datum"
        )
        if self.threat.trains or self.threat.keeps_poisons:
            task.check_batch(population.data_per_attacker, "an attacker would hold one datum")
