"""Rules that prepare the rows for another rule."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from fedpoison.errors import ConfigError
from fedpoison.gradients import Dense, Gradients, linalg
from fedpoison.gradients.forms.indexed import Indexed
from fedpoison.settings import chain_of
from fedpoison.strategies.context import OF_PARTICIPANTS, Context
from fedpoison.strategies.rule import Aggregate, Claims, Rule, TolerantRule, Unusable, checked
from fedpoison.strategies.wrapper import Wrapper
from fedpoison.support.backends import backend


class PreRule(TolerantRule, Wrapper):
    """Subclass it and write `prepare`. `nnm+cwtm` is `NNM(then=CwTM())`.

    An f that only one link of a chain has is the whole chain's.

    Examples:
        >>> class UnitLength(PreRule):
        ...     def prepare(self, gradients, context):
        ...         factors = 1 / gradients.norms()
        ...         return gradients.scaled(factors), factors
        >>> UnitLength(f=0, then="mean")([[9.0, 0], [0, 2]])
        array([0.5, 0.5])
    """

    merges_participants: ClassVar[bool] = False  # so that rows have no ids or sizes afterwards

    @abstractmethod
    def prepare(self, gradients: Gradients, context: Context) -> tuple[Gradients, Tensor | None]:
        """The next rule's m rows and, if they are combinations of the n given, the (m, n) weights.

        (n,) weights stand for a diagonal.
        """

    def rows_after(self, n: int) -> int:
        """How many rows `prepare` leaves of n."""
        return n

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        prepared, mixing = self.prepare(gradients._followed(), context)
        mixing = None if mixing is None else mixing.to(gradients.device)
        context = self._context_after(context, gradients, prepared)
        following = self._next
        try:
            following.check(len(prepared))
        except ValueError as error:
            raise ConfigError(
                f"{self.label()} left {len(prepared)} of {len(gradients)} rows, too few for the "
                f"next rule: {error}. Give that a smaller f, and write `rows_after(n)` to have "
                "this checked before training"
            ) from None
        result = checked(following.aggregate(prepared, state, context), prepared)
        result = replace(
            result,
            rejected=_rejected(result.rejected, gradients, prepared, mixing),
            _shares=_shares(result._shares, gradients, prepared, mixing),
        )
        if mixing is None or result.weights is None:
            return replace(result, weights=None)
        diagonal = mixing.ndim == 1
        return replace(
            result, weights=result.weights * mixing if diagonal else result.weights @ mixing
        )

    def _context_after(self, context: Context, given: Gradients, prepared: Gradients) -> Context:
        """A row that was selected, or that kept its place, is still its participant's."""
        if not self.merges_participants:
            if prepared._places is not None:
                return context.selecting(prepared._places)
            if len(prepared) == len(given):
                return context
        return context.with_senders(None, None)

    def check(self, n: int) -> None:
        if self.merges_participants and (needs := self.then.needs & OF_PARTICIPANTS):
            raise Unusable(
                f"{self.then.title} needs {needs}, but after {self.label()} a row is no longer "
                "one participant's"
            )
        self.check_own(n)
        self._next.check(self.rows_after(n))

    def check_own(self, n: int) -> None:
        """As `check`, without the rules that follow."""
        super().check(n)

    @property
    def tolerated(self) -> int:
        return self._chain_f if self._chain_f is not None else super().tolerated

    @property
    def claims(self) -> Claims:  # type: ignore[override]
        return self.then.claims

    @property
    def draws_at_random(self) -> bool:  # type: ignore[override]
        return self.then.draws_at_random

    @property
    def _weighs_by_size(self) -> bool:
        return self.then._weighs_by_size and not self.merges_participants

    def with_default_f(self, poisons: int) -> Self:
        f = poisons if self._chain_f is None else self._chain_f
        return self.replace(f=f, then=self.then.with_default_f(f))

    def fitted_to(self, n: int) -> Self:
        if self.accepts(n):
            return self
        f = None if self._chain_f is None else min(self._chain_f, max(0, n - 1) // 2)
        return self.replace(f=f, then=self._next.fitted_to(self.rows_after(n)))

    @property
    def _chain_f(self) -> int | None:
        given = (
            link._count if isinstance(link, TolerantRule) else getattr(link, "f", None)
            for link in chain_of(self)
        )
        return next((f for f in given if f is not None), None)

    @property
    def _next(self) -> Rule:
        return self.then if self._count is None else self.then.with_default_f(self._count)


def _rejected(
    later: Tensor | None, given: Gradients, prepared: Gradients, mixing: Tensor | None
) -> Tensor | None:
    """The given rows that have no part in any prepared row that the next rule kept."""
    if (places := prepared._places) is not None and (later is not None or len(places) < len(given)):
        kept = torch.ones_like(places) if later is None else (~later).long()
        return places.new_zeros(len(given)).index_add_(0, places, kept) == 0
    if later is not None and mixing is not None and mixing.ndim == 2:
        return (~later).double() @ mixing.abs() == 0
    return later if len(prepared) == len(given) else None


def _shares(
    later: Callable[[], Tensor] | None, given: Gradients, prepared: Gradients, mixing: Tensor | None
) -> Callable[[], Tensor] | None:
    """A prepared row's share of the kept values goes to the rows that it was made of."""
    if later is None:
        return None
    if mixing is not None and mixing.ndim == 2:
        return lambda: later() @ torch.nn.functional.normalize(mixing.abs().double(), p=1)
    if (places := prepared._places) is not None:
        return lambda: torch.zeros_like(given.equal_weights()).index_add_(0, places, later())
    return later if len(prepared) == len(given) else None


def mixed(gradients: Gradients, weights: Tensor) -> tuple[Gradients, Tensor]:
    """The rows `weights @ gradients`, and those weights."""
    if not backend(weights).reads_freely:
        return Dense(linalg.saturated(gradients.mixed(weights))), weights
    # Neighbours often share all their neighbours, and each mixture is then made once.
    places: dict[bytes, int] = {}
    index = torch.tensor([places.setdefault(row.tobytes(), len(places)) for row in weights.numpy()])
    distinct = weights.new_empty(len(places), weights.shape[1]).index_copy_(0, index, weights)
    return Indexed(linalg.saturated(gradients.mixed(distinct)), index), weights
