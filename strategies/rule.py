"""The interface of an aggregation rule."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, linalg
from fedpoison.gradients.convert import as_gradients
from fedpoison.settings import Component, Count
from fedpoison.support.records import STRATEGY
from fedpoison.support.streams import torch_stream


@dataclass(frozen=True)
class Aggregate:
    """A rule's answer, the state for its next round, and numbers for the run's history.

    A rule whose answer is a weighted sum of the rows gives their (n,) `weights` too.
    """

    vector: Tensor
    state: Any = None
    diagnostics: Mapping[str, float | Tensor] = field(default_factory=dict)
    weights: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class Context:
    """What the server gives a rule besides the gradients."""

    seed: int = 0
    round: int = 1
    stream: str = "rule"
    server_gradient: Tensor | None = None  # on the server's own data, if the rule asks for some
    sizes: Tensor | None = None  # (n,) counts of data, in float64, as the participants claim them

    @cached_property
    def generator(self) -> torch.Generator:
        """A CPU generator, seeded anew for each round."""
        return torch_stream(self.seed, self.stream, self.round)

    def with_sizes(self, sizes: Tensor | None) -> "Context":
        """A copy that goes on with the same random stream."""
        changed = object.__new__(type(self))  # five times as fast as copy(), in every round
        vars(changed).update(vars(self), sizes=sizes)
        return changed


class Rule(Component):
    """Subclass it, declare parameters as annotated attributes, and write `aggregate`."""

    kind = "strategy"
    group = "strategies"
    needs_sizes: ClassVar[bool] = False  # if so, it is refused where `context.sizes` would be None
    _writes_rows_out: ClassVar[bool] = False  # for the estimate of memory
    read_only_hint = (
        "declare a parameter like `radius: float = 1.0`, and return state in the Aggregate"
    )

    @abstractmethod
    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        """Combine finite rows, changing neither them nor `state`, which is None at first."""

    def check(self, n: int) -> None:
        """Raise a ValueError if the rule cannot aggregate n rows."""
        if n < 1:
            raise ConfigError(f"{self.label()} needs at least one row")

    @property
    def server_data(self) -> int:
        """How many data the server must hold for `context.server_gradient`."""
        return 0

    def assuming(self, poisons: int) -> Self:
        """The rule for a run with this many Byzantine rows."""
        return self

    def fitted_to(self, n: int) -> Self:
        """The rule for a round in which only n rows were usable."""
        return self

    def apply(self, gradients: Gradients, state: Any, context: Context) -> Aggregate | None:
        """`aggregate` without the rows that hold NaN or infinity. None if too few are left."""
        if gradients.all_finite():
            return self._applied(gradients, state, context, 0)
        finite = gradients.finite()
        usable = gradients.select(finite.nonzero()[:, 0])
        if context.sizes is not None:
            context = context.with_sizes(context.sizes[finite])
        result = self._applied(usable, state, context, len(gradients) - len(usable))
        if result is None or result.weights is None:
            return result
        spread = result.weights.new_zeros(len(finite)).masked_scatter(finite, result.weights)
        return replace(result, weights=spread)

    def _applied(
        self, gradients: Gradients, state: Any, context: Context, dropped: int
    ) -> Aggregate | None:
        rule = self
        if not rule.accepts(len(gradients)):
            rule = self.fitted_to(len(gradients))
            if not rule.accepts(len(gradients)):
                return None
        result = checked(rule.aggregate(gradients, state, context), gradients)
        diagnostics = {"dropped": dropped, **result.diagnostics}
        if "dropped" in result.diagnostics:  # the rule's own keeps its place under its owner's name
            diagnostics |= {"dropped": dropped, f"{STRATEGY}dropped": diagnostics["dropped"]}
        vector = result.vector.to(dtype=gradients.dtype)
        return Aggregate(vector, result.state, diagnostics, result.weights)

    def accepts(self, n: int) -> bool:
        try:
            self.check(n)
        except ValueError:
            return False
        return True

    @overload
    def __call__(self, vectors: Tensor | Gradients) -> Tensor: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, vectors: ArrayLike) -> np.ndarray: ...
    def __call__(self, vectors: Any) -> Any:
        """An (n, d) tensor or array -> (d,), of the same kind, dtype and device."""
        gradients = as_gradients(vectors)
        self.check(len(gradients))
        if self.needs_sizes:
            raise ConfigError(f"{self.title} needs each row's count of data, which a run gives it")
        result = self.apply(gradients, None, Context())
        if result is None:
            raise ConfigError(f"too few rows without NaN or infinity for {self.label()}")
        from_torch = isinstance(vectors, Gradients | Tensor) or isinstance(vectors[0], Tensor)
        return result.vector if from_torch else result.vector.numpy()


def checked(result: Any, gradients: Gradients) -> Aggregate:
    """A rule's answer, with any weights in float64."""
    if not isinstance(result, Aggregate):
        raise TypeError(f"`aggregate` returned {type(result).__name__}, not Aggregate(vector)")
    _check_shape(result.vector, "a vector", gradients.dim)
    if result.weights is None:
        return result
    _check_shape(result.weights, "weights", len(gradients))
    return replace(result, weights=result.weights.double())


def _check_shape(given: Any, what: str, length: int) -> None:
    if not isinstance(given, Tensor) or given.shape != (length,):
        found = tuple(given.shape) if isinstance(given, Tensor) else type(given).__name__
        raise TypeError(f"`aggregate` gave {found} for {what}, not a tensor of shape ({length},)")


def weighted(gradients: Gradients, weights: Tensor) -> Aggregate:
    return Aggregate(linalg.saturated(gradients.weighted_sum(weights)), weights=weights)


class Unusable(ConfigError):
    """A rule cannot work as it is given, whatever the number of rows."""


class TolerantRule(Rule):
    """A rule that is told how many rows may be Byzantine: in an experiment, `poisons`, or `f`."""

    max_rows: ClassVar[int | None] = None
    f: Count | None = None

    @property
    def tolerated(self) -> int:
        if self.f is None:
            name = self.label()
            raise Unusable(
                f"{name} needs f, the most rows that may be Byzantine, as in {name}(f=2)"
            )
        return self.f

    def check(self, n: int) -> None:
        self._require(2 * self.tolerated < n, "2f < n", n)

    def _require(self, holds: bool, condition: str, n: int) -> None:
        if self.max_rows and n > self.max_rows:
            raise ConfigError(f"{self.label()} is for at most {self.max_rows:,} rows, not {n:,}")
        if not holds:
            raise ConfigError(f"{self.label()} needs {condition}, but f = {self.f} and n = {n}")

    def assuming(self, poisons: int) -> Self:
        return self.replace(f=poisons) if self.f is None else self

    def fitted_to(self, n: int) -> Self:
        # A row that was left out may have been honest, so f falls only as far as it must.
        rule = self
        while rule.tolerated and not rule.accepts(n):
            rule = rule.replace(f=min(rule.tolerated - 1, n // 2))
        return rule
