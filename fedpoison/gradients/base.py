"""The operations that rules and attacks are written against."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.order import Parts, mean_around_median, trimmed_mean
from fedpoison.support.backends import backend

MAX_PAIRWISE = 12_000
_SPAN_ENTRIES = 1 << 18


class Gradients(ABC):
    """A read-only matrix with one row for each participant.

    Reductions are computed and returned in float64, whatever the rows are stored in.
    All but `finite`, `zeroed`, `select` and `dense` assume finite rows.

    Examples:
        >>> from fedpoison.gradients import Dense
        >>> rows = Dense(torch.tensor([[3.0, 4], [0, 1], [0, 9]]))
        >>> rows.norms().tolist(), rows.median().tolist()
        ([5.0, 1.0, 9.0], [0.0, 4.0])
    """

    _known_finite = False
    _edges: Sequence[int] = ()  # where order statistics must pass from one kernel call to the next
    _gram_passes = math.inf  # how many weighted sums cost as much as `_products` with itself
    _places: Tensor | None = None  # if they are being followed, where the rows were in some others

    def __init__(self, count: int, dim: int, like: "Tensor | Gradients") -> None:
        self.shape = (count, dim)
        self.dtype: torch.dtype = like.dtype
        self.device: torch.device = like.device

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} × {self.dim}, {self.dtype})"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("__"):  # as `copy` asks for, which needs no help
                raise AttributeError(name)
            offered = ", ".join(key for key in dir(Gradients) if not key.startswith("_"))
            raise AttributeError(f"Gradients have no {name!r}, but: {offered}. dense() is a tensor")

    @property
    def dim(self) -> int:
        """d, the length of a row."""
        return self.shape[1]

    @abstractmethod
    def dense(self) -> Tensor:
        """A new (n, d) tensor: the way out, at the cost that the forms exist to avoid."""

    @abstractmethod
    def row(self, index: int) -> Tensor:
        """One row, (d,)."""

    @abstractmethod
    def finite(self) -> Tensor:
        """Which rows hold neither NaN nor infinity, (n,)."""

    @abstractmethod
    def _zeroed(self) -> "Gradients": ...

    @abstractmethod
    def distances(self, point: Tensor) -> Tensor:
        """Each row's Euclidean distance to `point`, (n,)."""

    @abstractmethod
    def weighted_sum(self, weights: Tensor) -> Tensor:
        """Σ weights[i] · row i, (d,)."""

    @abstractmethod
    def dots(self, vector: Tensor) -> Tensor:
        """Each row's inner product with `vector`, (n,)."""

    @abstractmethod
    def _scaled(self, factors: Tensor) -> "Gradients": ...

    @abstractmethod
    def coordinates(self, index: Tensor | slice) -> Tensor:
        """A new (n, k) tensor of these coordinates alone."""

    @abstractmethod
    def _select(self, index: Tensor) -> "Gradients": ...

    @abstractmethod
    def _pairwise(self) -> Tensor:
        """Distances, which unlike their squares stay in range."""

    def _parts(self) -> Parts:
        """The rows as the order-statistics kernels take them."""
        return Parts(blocks=[(self.dense(), 1)])

    def _span(self, start: int, stop: int) -> Parts:
        """As `_parts`, of the coordinates between two neighbouring `_edges`."""
        if stop - start == self.dim:
            return self._parts()
        return Parts(blocks=[(self.coordinates(slice(start, stop)), 1)])

    def _exact(self, index: Tensor) -> Tensor:
        """These few rows in float64, with no product rounded to the dtype."""
        return torch.stack([self.row(place) for place in index.tolist()])

    def _borrowed(self, index: int) -> Tensor:
        """One row, in the dtype or in float64. It may be the form's own memory."""
        return self.row(index)

    def _rough_distances(self, point: Tensor, precision: float) -> Tensor:
        """With no wait for a device. NaN where the relative error may exceed `precision`."""
        return self.distances(point)

    def _products(self, other: "Gradients") -> Tensor:
        """Each row's inner product with each of `other`'s m rows, (n, m)."""
        return torch.stack([self.dots(other.row(place)) for place in range(len(other))], dim=1)

    def select(self, index: Tensor | Sequence[int] | slice) -> "Gradients":
        """The rows at these positions, or where this mask is true."""
        positions = torch.arange(len(self), device=self.device)[index]
        chosen = self._select(positions)
        chosen._places = None if self._places is None else self._places[positions]
        return chosen

    def scaled(self, factors: Tensor) -> "Gradients":
        """Row i times factors[i]."""
        result = self._scaled(factors)
        result._places = self._places
        return result

    def zeroed(self) -> "Gradients":
        """The same where all rows are finite, and else some finite rows in their place."""
        finite = self._zeroed()
        finite._known_finite = True
        return finite

    def _followed(self) -> "Gradients":
        """The same rows, whose `_places` then survive `select` and `scaled`."""
        followed = copy(self)
        followed._places = torch.arange(len(self), device=self.device)
        return followed

    def all_finite(self) -> bool:
        """Whether no row holds NaN or infinity."""
        return self._known_finite or self._all_finite()

    def _all_finite(self) -> bool:
        return bool(self.finite().all())

    def norms(self) -> Tensor:
        """Each row's Euclidean norm, (n,)."""
        return self.distances(self._full(self.dim, 0.0))

    def pairwise(self, *, squared: bool = True) -> Tensor:
        """The squared distance between each two rows, (n, n), to 12 digits.

        Squares overflow past 1e154 and vanish under 1e-162. `squared=False` gives distances.
        """
        if len(self) > MAX_PAIRWISE:
            raise ValueError(f"pairwise distances are for at most {MAX_PAIRWISE:,} rows")
        return linalg.rounded(self._distances.square() if squared else self._distances, bits=12)

    def _clipped_sum(self, radius: float, share: float) -> tuple[Tensor, Tensor]:
        """Σ share·min(1, radius/‖row‖)·row, (d,), and those weights, (n,).

        The norms must be in range, as they are for any dtype but float64.
        """
        weights = self._clipping(radius, share)
        return self.weighted_sum(weights), weights

    def _clipping(self, radius: float, share: float) -> Tensor:
        return (radius / self.norms()).clamp_(max=1).mul_(share)

    def _add_to(self, total: Tensor, weights: Tensor) -> None:
        """The weighted sum, in place."""
        total.add_(self.weighted_sum(weights))

    def with_headroom(self) -> "Gradients":
        """Divided by `linalg.HEADROOM`, so that no sum or distance overflows."""
        return self.scaled(self._full(len(self), 1 / linalg.HEADROOM))

    def mixed(self, weights: Tensor) -> Tensor:
        """`weights @ rows`, (m, d). It is summed in float64, and rounded to the rows' dtype."""
        return self._by_spans(lambda span: (weights @ span.double()).to(self.dtype))

    def added_to(self, vectors: Sequence[Tensor], factors: Tensor) -> Tensor:
        """A new (n, d) tensor of vectors[i] + factors[i] · row i, rounded to the vectors' dtype."""
        sums = linalg.empty(vectors[0], *self.shape)
        for index, (vector, factor) in enumerate(zip(vectors, factors.tolist(), strict=True)):
            linalg.add_scaled(vector, factor, self._borrowed(index), out=sums[index])
        return sums

    def spans(self, within: slice = slice(None)) -> Iterator[Tensor]:
        """These consecutive coordinates, written out a few at a time as new (n, k) tensors."""
        (start, stop, _), step = within.indices(self.dim), max(1, _SPAN_ENTRIES // len(self))
        return (self.coordinates(slice(i, min(i + step, stop))) for i in range(start, stop, step))

    def sign_sum(self) -> Tensor:
        """By coordinate, how many more values are positive than negative."""
        return self._by_spans(lambda span: span.sign_().sum(0, dtype=torch.float64))

    def sign_counts(self, within: slice = slice(None)) -> Tensor:
        """How many of each row's values in these coordinates are over, at and under 0, (n, 3)."""
        net = nonzero = self._full(len(self), 0.0)
        for span in self.spans(within):
            signs = span.sign_().float()  # which counts exactly, as far as a span is long
            net, nonzero = net + signs.sum(1), nonzero + signs.abs_().sum(1)
        zero = len(range(self.dim)[within]) - nonzero
        return torch.stack([(nonzero + net) / 2, zero, (nonzero - net) / 2], dim=1)

    def mean(self) -> Tensor:
        """Of the rows, (d,)."""
        return self._mean.clone()

    def deviation(self) -> Tensor:
        """By coordinate, the sample standard deviation; 0 for a single row."""
        return self._deviation.clone()

    def extremes(self) -> Tensor:
        """By coordinate, the least and the greatest value, (2, d)."""
        return self._by_spans(lambda span: torch.stack([span.amin(0), span.amax(0)]).double())

    def equal_weights(self) -> Tensor:
        """1/n for each row, (n,)."""
        return self._full(self.shape[0], 1 / self.shape[0])

    def trimmed_mean(self, trim: int) -> Tensor:
        """By coordinate, the mean without the `trim` least and the `trim` greatest values."""
        if trim != int(trim):
            raise ValueError(f"trim is a number of rows, not a share of them like {trim}")
        if not 0 <= 2 * trim < len(self):
            raise ValueError(f"cannot trim {trim} from each end of {len(self)} rows")
        if not trim:
            return self.mean()
        return self._averaged(lambda rows: rows._trimmed_mean(int(trim)))

    def median(self) -> Tensor:
        """By coordinate, the middle value, or the midpoint of the two middle values."""
        return self.trimmed_mean((len(self) - 1) // 2)

    def mean_around_median(self, keep: int) -> Tensor:
        """By coordinate, the mean of the `keep` values nearest the median. Ties go low."""
        return self._averaged(lambda rows: rows._by_spans(partial(mean_around_median, keep=keep)))

    @cached_property
    def _mean(self) -> Tensor:
        mean = self.weighted_sum(self.equal_weights())
        return linalg.saturated(mean) if self.dtype == torch.float64 else mean

    @cached_property
    def _deviation(self) -> Tensor:
        def spread(span: Tensor) -> Tensor:
            wide = span.double()
            return (wide.sub_(wide.mean(0)).square_().sum(0) / max(1, len(self) - 1)).sqrt()

        def rescaled(span: Tensor) -> Tensor:
            units = linalg.power_of_two(span.abs().amax(0))
            return units * spread(span.div_(units))

        return self._by_spans(rescaled if self.dtype == torch.float64 else spread)

    @cached_property
    def _distances(self) -> Tensor:
        return self._pairwise()

    @cached_property
    def _gram(self) -> Tensor:
        """Kept, as `_distances` are, since all the probes of a round share the honest rows."""
        return self._products(self)

    def _trimmed_mean(self, trim: int) -> Tensor:
        if not self._edges:
            return trimmed_mean(self._parts(), trim)
        spans = pairwise([0, *self._edges, self.dim])
        return torch.cat([trimmed_mean(self._span(*span), trim) for span in spans])

    def _averaged(self, average: Callable[["Gradients"], Tensor]) -> Tensor:
        """A mean by coordinate, even where the sum overflows. A device is not asked if it does."""
        if self.dtype != torch.float64:
            return average(self)
        direct = average(self) if backend(self.device).reads_freely else None
        if direct is not None and linalg.peak(direct) < torch.inf:
            return direct
        safe = linalg.saturated(average(self.with_headroom()) * linalg.HEADROOM)
        return safe if direct is None else direct.where(direct.isfinite(), safe)

    def _by_spans(self, reduce: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([reduce(span) for span in self.spans()], dim=-1)

    def _full(self, length: int, value: float) -> Tensor:
        return torch.full((length,), value, dtype=torch.float64, device=self.device)
