"""The interface of an aggregation rule."""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from functools import partial
from typing import Any, ClassVar, Self, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import Gradients, kept, linalg
from fedpoison.gradients.convert import as_gradients
from fedpoison.settings import Component, chain_of
from fedpoison.settings.values import CountOrPercent, percent
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.forcing import Chunks, Floor, Forced, Threshold
from fedpoison.support.records import STRATEGY


@dataclass(frozen=True)
class Aggregate:
    """A rule's answer, the state for its next round, and numbers for the run's history.

    A rule whose answer is a weighted sum of the rows gives their (n,) `weights` too. One that
    excludes rows marks them in the (n,) mask `rejected`.

    Examples:
        >>> def aggregate(self, gradients, state, context):  # of a Rule
        ...     weights = gradients.equal_weights()
        ...     return Aggregate(gradients.weighted_sum(weights), weights=weights)
    """

    vector: Tensor
    state: Any = None
    diagnostics: Mapping[str, float | Tensor] = field(default_factory=dict)
    weights: Tensor | None = None
    rejected: Tensor | None = None
    # Of a coordinate-wise rule: each row's share of the values that it kept, which is slow to find.
    _shares: Callable[[], Tensor] | None = field(default=None, repr=False, compare=False)

    def _weights_or_shares(self, count: int) -> Tensor | None:
        """None too if a user's rule has passed on the answer for other rows than its `count`."""
        found = self._shares() if self.weights is None and self._shares else self.weights
        return found if found is not None and len(found) == count else None

    def _among(self, used: Tensor) -> "Aggregate":
        """From the answer for the rows under a mask, that for all. The others are rejected."""

        def spread(values: Tensor) -> Tensor:
            return values.new_zeros(len(used)).masked_scatter(used, values)

        shares, rejected = self._shares, self.rejected
        return replace(
            self,
            weights=None if self.weights is None else spread(self.weights),
            rejected=~used if rejected is None else (~used).masked_scatter(used, rejected),
            _shares=shares and (lambda: spread(shares())),
        )


class Claims(Flag):
    """What a rule says of itself. Tests hold it to that.

    Examples:
        >>> from fedpoison.strategies import CwTM, Mean
        >>> Claims.BOUNDED in CwTM.claims, Claims.BOUNDED in Mean.claims
        (True, False)
    """

    NOTHING = 0
    BOUNDED = auto()  # the attackers that it tolerates cannot move it without bound
    UNANIMOUS = auto()  # identical rows give that row


class Rule(Component):
    """Subclass it, declare parameters as annotated attributes, and write `aggregate`.

    Examples:
        >>> class Signs(Rule):
        ...     def aggregate(self, gradients, state, context):
        ...         return Aggregate(gradients.dense().sign().mean(0))
        >>> Signs()([[5.0, -1], [2, 3]])
        array([1., 0.])
    """

    kind = "strategy"
    group = "strategies"
    needs: ClassVar[Needs] = Needs.NOTHING
    claims: ClassVar[Claims] = Claims.NOTHING
    draws_at_random: ClassVar[bool] = False  # so that its result may depend on the rows' order
    _writes_rows_out: ClassVar[bool] = False  # for the estimate of memory
    _sorts: ClassVar[bool] = False  # each coordinate's values, for the estimate of memory
    _rejects_rows: ClassVar[bool] = False  # so that its runs have detection rates
    _by_coordinate: ClassVar[bool] = False  # it has no state, and takes each coordinate by itself
    _leans_on_order: ClassVar[bool] = False  # a built-in rule that must get shuffled rows
    _held_by_zeros: ClassVar[bool] = False  # enough zero rows make the aggregate exactly zero
    read_only_hint = (
        "declare a parameter like `radius: float = 1.0`, and return state in the Aggregate"
    )

    @abstractmethod
    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        """Combine the rows into one vector, and change none of the arguments.

        Args:
            gradients: the round's n rows, all finite.
            state: that of the last answer, or None at first.
            context: whatever else the server knows.

        Returns:
            The (d,) vector, with any state for the next round.
        """

    def check(self, n: int) -> None:
        """Raise a ValueError if the rule cannot aggregate n rows."""
        if n < 1:
            raise ConfigError(f"{self.label()} needs at least one row")

    def force(
        self, honest: Gradients, poisons: float, wanted: Tensor, floor: Floor | None
    ) -> Forced | None:
        """Rows with which attackers bring the aggregate to `wanted`, or else far toward it.

        A rule that writes this has a certificate, and `takeover` and `stationary` need no probes
        against it. None means that it cannot say.

        Args:
            honest: the honest rows, all finite.
            poisons: how many attackers join them. It may have a fraction, where `honest` are all
                the rows from which batches are drawn.
            wanted: (d,), in float64.
            floor: a limit on rows that must come from data. Rows that break it count as misses.
        """
        return None

    def _threshold(self, chunks: Chunks, floor: Floor | None) -> Threshold | None:
        """The poisons that make the aggregate zero, if a formula spares the search by `force`."""
        return None

    @property
    def server_data(self) -> int:
        """How many data the server must hold, for `context.server_gradient` and `evaluate`."""
        return 0

    @property
    def _assumed_f(self) -> int | None:
        """How many attackers it is told to expect, if it makes use of that."""
        return None

    @property
    def _weighs_by_size(self) -> bool:
        """Whether a row counts by its participant's number of data."""
        return False

    def _remembered(self, participants: int, dim: int) -> int:
        """The most numbers that its state holds, for the estimate of memory."""
        return 0

    def _pair_matrices(self, n: int, *, products_are_cheap: bool) -> int:
        """How many (n, n) matrices it holds at once, for the estimate of memory."""
        return 0

    def for_rows(self, n: int) -> Self:
        """With each f that is a share, such as "20%", as a count of n rows, rounded up."""
        changes: dict[str, Any] = {}
        if isinstance(self, TolerantRule) and (share := percent(self.f)) is not None:
            changes["f"] = math.ceil(share * n)
        inner = getattr(self, self.wraps) if self.wraps else None
        if isinstance(inner, Rule) and (counted := inner.for_rows(n)) is not inner:
            changes[self.wraps] = counted
        return self.replace(**changes) if changes else self

    def with_default_f(self, poisons: int) -> Self:
        """The rule for a run with this many attackers."""
        return self

    def fitted_to(self, n: int) -> Self:
        """The rule with the largest f that n rows allow."""
        return self

    def _for_a_round(self, n: int, faulty: int) -> "Rule | None":
        """For n usable rows. f may fall by one for each row that was `faulty`, and no further.

        A row that is only missing may be honest, and all the attackers would still be there.
        """
        if self.accepts(n):
            return self
        fitted = self.fitted_to(n)
        falls = map(operator.sub, each_f(self), each_f(fitted))
        return fitted if fitted.accepts(n) and max(falls, default=0) <= faulty else None

    def apply(self, gradients: Gradients, state: Any, context: Context) -> Aggregate | None:
        """`aggregate` without the rows that hold NaN or infinity. None if too few are left."""
        if gradients.all_finite():
            return self._applied(gradients, state, context, 0)
        finite = gradients.finite()
        usable = gradients.select(finite.nonzero()[:, 0])
        dropped = len(gradients) - len(usable)
        result = self._applied(usable, state, context.selecting(finite), dropped)
        if result is None:
            return None
        whole = result._among(finite)
        return replace(whole, rejected=None) if result.rejected is None else whole

    def _applied(
        self, gradients: Gradients, state: Any, context: Context, dropped: int
    ) -> Aggregate | None:
        if (rule := self._for_a_round(len(gradients), dropped + context.faulty)) is None:
            return None
        result = checked(rule.aggregate(gradients, state, context), gradients)
        diagnostics = {"dropped": dropped, **result.diagnostics}
        if "dropped" in result.diagnostics:  # the rule's own keeps its place under its owner's name
            diagnostics |= {"dropped": dropped, f"{STRATEGY}dropped": diagnostics["dropped"]}
        vector = result.vector.to(dtype=gradients.dtype)
        weights, rejected = result.weights, result.rejected
        return Aggregate(vector, result.state, diagnostics, weights, rejected, result._shares)

    def accepts(self, n: int) -> bool:
        """Whether `check` passes for n rows."""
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
        (rule := self.for_rows(len(gradients))).check(len(gradients))
        if lacking := Context().lacks(self.needs):
            raise ConfigError(f"{self.title} needs {lacking}, which a run gives it")
        result = rule.apply(gradients, None, Context())
        if result is None:
            raise ConfigError(f"too few rows without NaN or infinity for {self.label()}")
        from_torch = isinstance(vectors, Gradients | Tensor) or isinstance(vectors[0], Tensor)
        return result.vector if from_torch else result.vector.numpy()


def speaks_for_itself(rule: Rule, method: str = "force") -> bool:
    """Whether the method was written for this rule, and not for a parent that it has changed."""
    for kind in type(rule).__mro__:
        if vars(kind).keys() & {method, "force", "aggregate"}:
            return method in vars(kind) and kind is not Rule
    return False


def each_f(rule: Rule) -> list[int]:
    """Along a chain, whose links take the first f that is given unless they have their own."""
    given = [link._count for link in chain_of(rule) if isinstance(link, TolerantRule)]
    first = next((f for f in given if f is not None), 0)
    return [first if f is None else f for f in given]


def checked(result: Any, gradients: Gradients) -> Aggregate:
    """A rule's answer on the rows' device, with any weights in float64."""
    if not isinstance(result, Aggregate):
        raise TypeError(f"`aggregate` returned {type(result).__name__}, not Aggregate(vector)")
    _check_shape(result.vector, "a vector", gradients.dim)
    if result.rejected is not None:
        _check_shape(result.rejected, "rejected", len(gradients))
        if result.rejected.dtype != torch.bool:
            raise TypeError(f"`aggregate` gave {result.rejected.dtype} for rejected, not a mask")
    if result.weights is not None:
        _check_shape(result.weights, "weights", len(gradients))
    device = gradients.device
    return Aggregate(
        result.vector.to(device),
        result.state,
        result.diagnostics,
        None if result.weights is None else result.weights.to(device, torch.float64),
        None if result.rejected is None else result.rejected.to(device),
        result._shares,
    )


def _check_shape(given: Any, what: str, length: int) -> None:
    if not isinstance(given, Tensor) or given.shape != (length,):
        found = tuple(given.shape) if isinstance(given, Tensor) else type(given).__name__
        raise TypeError(f"`aggregate` gave {found} for {what}, not a tensor of shape ({length},)")


def weighted(gradients: Gradients, weights: Tensor) -> Aggregate:
    """The answer of a rule that is a weighted sum of the rows."""
    return Aggregate(linalg.saturated(gradients.weighted_sum(weights)), weights=weights)


def trimmed(gradients: Gradients, trim: int) -> Aggregate:
    """The answer of a trimmed mean."""
    shares = partial(kept.after_trimming, gradients, trim)
    return Aggregate(gradients.trimmed_mean(trim), _shares=shares)


def around_median(gradients: Gradients, keep: int) -> Aggregate:
    """The answer of a mean of the values nearest each median."""
    shares = partial(kept.around_median, gradients, keep)
    return Aggregate(gradients.mean_around_median(keep), _shares=shares)


def filtered(gradients: Gradients, weights: Tensor) -> Aggregate:
    """As `weighted`, for a rule that rejects the rows to which it gives no weight."""
    return replace(weighted(gradients, weights), rejected=weights == 0)


class Unusable(ConfigError):
    """A rule cannot work as it is given, whatever the number of rows."""


class TolerantRule(Rule):
    """A rule that is told how many attackers to expect: in an experiment, `poisons`, or `f`.

    `f` is a count, or a share of a round's rows such as "20%".

    Examples:
        >>> class Trimming(TolerantRule):
        ...     def aggregate(self, gradients, state, context):
        ...         return Aggregate(gradients.trimmed_mean(self.tolerated))
        >>> Trimming(f=1)([[1.0], [2], [99]])
        array([2.])
    """

    claims = Claims.BOUNDED
    max_rows: ClassVar[int | None] = None
    f: CountOrPercent | None = None

    @property
    def _count(self) -> int | None:
        if isinstance(self.f, str):
            raise Unusable(f"f = {self.f} is a share of a round's rows. Here it must be a count")
        return self.f

    @property
    def tolerated(self) -> int:
        """f, which must be known by now."""
        if (count := self._count) is None:
            name = self.label()
            raise Unusable(f"{name} needs f, the number of attackers to expect, as in {name}(f=2)")
        return count

    @property
    def _assumed_f(self) -> int | None:
        return self._count

    def check(self, n: int) -> None:
        self._require(2 * self.tolerated < n, "2f < n", n)

    def _pair_matrices(self, n: int, *, products_are_cheap: bool) -> int:
        return 8 if self.max_rows else 0  # it is the pairs that limit the rows

    def _require(self, holds: bool, condition: str, n: int) -> None:
        if self.max_rows and n > self.max_rows:
            raise ConfigError(f"{self.label()} is for at most {self.max_rows:,} rows, not {n:,}")
        if not holds:
            raise ConfigError(f"{self.label()} needs {condition}, but f = {self.f} and n = {n}")

    def with_default_f(self, poisons: int) -> Self:
        return self.replace(f=poisons) if self.f is None else self

    def fitted_to(self, n: int) -> Self:
        # A row that was left out may have been honest, so f falls only as far as it must.
        rule = self
        while rule.tolerated and not rule.accepts(n):
            rule = rule.replace(f=min(rule.tolerated - 1, n // 2))
        return rule
