"""Per-datum gradients of a network: each parameter's, in its own form, side by side."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import accumulate

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.implicit import Implicit, doubtful
from fedpoison.gradients.forms.outer import Outer
from fedpoison.gradients.forms.sums import Lookups, OuterSum
from fedpoison.gradients.order import Parts

_READ = 8  # a number that comes from memory costs about as much as so many in a matrix product


class Factored(Implicit):
    """Row i is row i of each piece, one after another."""

    def __init__(self, pieces: Sequence[Gradients]) -> None:
        self._pieces, self._widths = pieces, [piece.dim for piece in pieces]
        *self._starts, dim = accumulate(self._widths, initial=0)
        super().__init__(len(pieces[0]), dim, pieces[0])

    def dense(self) -> Tensor:
        return self.coordinates(slice(None))

    def _exact(self, index: Tensor) -> Tensor:
        return torch.cat([piece._exact(index) for piece in self._pieces], dim=1)

    def _select(self, index: Tensor) -> "Factored":
        return Factored([piece._select(index) for piece in self._pieces])

    def _scaled(self, factors: Tensor) -> "Factored":
        return Factored([piece._scaled(factors) for piece in self._pieces])

    def finite(self) -> Tensor:
        return reduce(Tensor.logical_and, (piece.finite() for piece in self._pieces))

    def _all_finite(self) -> bool:
        # Most rules need the norms anyway, and no entry is larger than its row's.
        short = len(self) and linalg.peak(self._norms) < torch.finfo(self.dtype).max / 2
        return bool(short) or super()._all_finite()

    def _zeroed(self) -> "Factored":
        return Factored([piece.zeroed() for piece in self._pieces])

    def _lengths(self) -> Tensor:
        return reduce(torch.hypot, (piece.norms() for piece in self._pieces))

    def weighted_sum(self, weights: Tensor) -> Tensor:
        return torch.cat([piece.weighted_sum(weights.double()) for piece in self._pieces])

    def dots(self, vector: Tensor) -> Tensor:
        shares = zip(self._pieces, vector.split(self._widths), strict=True)
        return reduce(Tensor.add_, (piece.dots(share) for piece, share in shares))

    def _products(self, other: Gradients) -> Tensor:
        if not isinstance(other, Factored) or other._widths != self._widths:
            return super()._products(other)
        pairs = zip(self._pieces, other._pieces, strict=True)
        total = next(ours._products(theirs) for ours, theirs in pairs)
        for ours, theirs in pairs:
            if ours is theirs and isinstance(ours, Outer):
                total.addcmul_(ours._left.gram, ours._features.gram)
            else:
                total.add_(ours._products(theirs))
        return total

    def coordinates(self, index: Tensor | slice) -> Tensor:
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        if not isinstance(index, slice) or index.step not in (None, 1):
            places = torch.arange(self.dim, device=self.device)[index]
            chosen = like.new_empty(len(self), len(places))
            for piece, start in zip(self._pieces, self._starts, strict=True):
                inside = (places >= start) & (places < start + piece.dim)
                chosen[:, inside] = piece.coordinates(places[inside] - start)
            return chosen
        first, last, _ = index.indices(self.dim)
        chosen = linalg.empty(like, len(self), max(0, last - first))
        step = max(1024, linalg.rows_per_chunk(len(self)))  # so that no piece is there twice
        for piece, start in zip(self._pieces, self._starts, strict=True):
            for low in range(max(first, start), end := min(last, start + piece.dim), step):
                high = min(low + step, end)
                span = piece.coordinates(slice(low - start, high - start))
                chosen[:, low - first : high - first] = span
        return chosen

    @cached_property
    def _edges(self) -> Sequence[int]:  # type: ignore[override]
        placed = zip(self._pieces, self._starts, strict=True)
        return [start + edge for piece, start in placed for edge in (0, *piece._edges)][1:]

    def _parts(self) -> Parts:
        return self._span(0, self.dim)

    def _span(self, start: int, stop: int) -> Parts:
        place = bisect_right(self._starts, start) - 1
        return self._pieces[place]._span(start - self._starts[place], stop - self._starts[place])

    @cached_property
    def _deviation(self) -> Tensor:
        return torch.cat([_deviation(piece) for piece in self._pieces])

    @cached_property
    def _gram_passes(self) -> float:  # type: ignore[override]
        pair, single = map(sum, zip(*map(_costs, self._pieces), strict=True))
        return len(self) * pair / (2 * single)


def _costs(piece: Gradients) -> tuple[int, int]:
    """Multiplications for the inner product of two rows, and for one row of a weighted sum."""
    if isinstance(piece, Outer):
        return piece._residuals.shape[1] + piece._features.matrix.shape[1], piece.dim
    if isinstance(piece, OuterSum):
        return min(2 * piece._pair_cost, piece.dim), piece._tokens * piece.dim
    if isinstance(piece, Lookups):
        return min(2 * piece._pair_cost, piece.dim), _READ * piece._tokens * piece._width
    return piece.dim, _READ * piece.dim


def _deviation(piece: Gradients) -> Tensor:
    """The squares of an outer product are one too. Those of float32 cannot leave the range."""
    if not isinstance(piece, Outer) or piece.dtype == torch.float64:
        return piece.deviation()
    left, right = piece._left.wide, piece._features.wide
    squares = (left.square().T @ right.square()).flatten()
    spread = squares - len(piece) * piece.mean().square()
    lost = (doubtful(spread, squares) & (squares > 0)).nonzero()[:, 0]
    for index in lost.split(linalg.rows_per_chunk(len(piece))) if len(lost) else ():
        values = left[:, index // right.shape[1]] * right[:, index % right.shape[1]]
        spread[index] = values.sub_(values.mean(0)).square_().sum(0)
    return spread.div_(max(1, len(piece) - 1)).sqrt_()
