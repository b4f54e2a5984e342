"""Per-datum gradients of a layer that each datum passes several times: once for each token."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.implicit import Implicit, doubtful

_SPAN_ENTRIES = 1 << 22


class _Sum(Implicit):
    """Row i is the (height, k) matrix Σₜ left[i, t] ⊗ right[i, t], where `right` is (n, T, k)."""

    def __init__(self, left: Tensor, right: Tensor, height: int) -> None:
        super().__init__(len(right), height * right.shape[2], right)
        self._left, self._right, self._height = left.detach(), right.detach(), height
        self._tokens, self._width = right.shape[1:]
        lines = max(1, _SPAN_ENTRIES // max(1, len(self) * self._width))
        self._edges = range(lines * self._width, self.dim, lines * self._width)

    @abstractmethod
    def _lines(self, left: Tensor, right: Tensor, start: int, stop: int) -> Tensor:
        """Those lines of the matrices of some data, (m, stop − start, k)."""

    @abstractmethod
    def _left_products(self, first: Tensor, second: Tensor) -> Tensor:
        """Between the left factors of (m, s) and of (m, t) tokens, (m, s, t)."""

    @abstractmethod
    def _left_peaks(self) -> Tensor:
        """(n, T)"""

    def _with(self, left: Tensor, right: Tensor) -> Self:
        return type(self)(left, right, self._height)

    def dense(self) -> Tensor:
        return self._lines(self._left, self._right, 0, self._height).flatten(1)

    def _exact(self, index: Tensor) -> Tensor:
        right = self._right[index].double()
        return self._lines(self._left[index], right, 0, self._height).flatten(1)

    def coordinates(self, index: Tensor | slice) -> Tensor:
        if isinstance(index, slice) and index.step in (None, 1):
            start, stop, _ = index.indices(self.dim)
            first = start // self._width
            last = max(first, -(-stop // self._width))
            lines = self._lines(self._left, self._right, first, last).flatten(1)
            return lines[:, start - first * self._width : stop - first * self._width].contiguous()
        places = torch.arange(self.dim, device=self.device)[index]
        chosen = self._right.new_empty(len(self), len(places))
        for start in range(0, self.dim, step := self._edges.step):  # type: ignore[attr-defined]
            if (inside := (places >= start) & (places < start + step)).any():
                span = self.coordinates(slice(start, start + step))
                chosen[:, inside] = span[:, places[inside] - start]
        return chosen

    def _select(self, index: Tensor) -> Self:
        return self._with(self._left[index], self._right[index])

    def _scaled(self, factors: Tensor) -> Self:
        right = linalg.scale_rows(self._right.flatten(1), factors)
        return self._with(self._left, right.view(self._right.shape))

    def finite(self) -> Tensor:
        bound = (self._left_peaks() * self._right.abs().amax(2)).sum(1)
        finite = bound < torch.finfo(self.dtype).max / 2
        for index in self._in_chunks((~finite).nonzero()[:, 0]):
            finite[index] = self._select(index).dense().isfinite().all(1)
        return finite

    def _zeroed(self) -> Self:
        right = self._right.where(self.finite()[:, None, None], 0)
        return self._with(self._left.nan_to_num(0, 0, 0), right)

    def _lengths(self) -> Tensor:
        return self._lengths_and_doubts[0]

    @cached_property
    def _lengths_and_doubts(self) -> tuple[Tensor, Tensor]:
        """A row whose terms cancel is written out."""
        sums, step = [], linalg.rows_per_chunk(self._tokens * max(self._tokens, self._width))
        for left, right in zip(self._left.split(step), self._right.split(step), strict=True):
            terms = (wide := right.double()).bmm(wide.mT).mul_(self._left_products(left, left))
            sums.append(torch.stack([terms.sum((1, 2)), terms.diagonal(0, 1, 2).sum(1)]))
        squares, scale = torch.cat(sums, dim=1)
        lengths, doubts = squares.sqrt(), doubtful(squares, scale).nonzero()[:, 0]
        for index in self._in_chunks(doubts):
            lengths[index] = linalg.norms(self._exact(index))
        return lengths, doubts

    def _products(self, other: Gradients) -> Tensor:
        if type(other) is not type(self) or not self._by_tokens:
            return self._by_lines() if other is self else super()._products(other)
        left, right = other._left.flatten(0, 1)[None], other._right.flatten(0, 1).double()
        bands, step = [], linalg.rows_per_chunk(self._tokens * len(right) // 4)
        for own, beside in zip(self._left.split(step), self._right.split(step), strict=True):
            terms = beside.flatten(0, 1).double() @ right.T
            terms.mul_(self._left_products(own.flatten(0, 1)[None], left)[0])
            bands.append(terms.view(len(own), self._tokens, len(other), -1).sum((1, 3)))
        products = torch.cat(bands)
        for index in self._lengths_and_doubts[1].tolist():
            products[index] = other.dots(self.row(index))
        for index in other._lengths_and_doubts[1].tolist():
            products[:, index] = self.dots(other.row(index))
        return products

    def _by_lines(self) -> Tensor:
        products, right = self._full(len(self) ** 2, 0.0).view(len(self), -1), self._right.double()
        for start in range(0, self._height, step := self._edges.step // self._width):  # type: ignore[attr-defined]
            lines = self._lines(self._left, right, start, min(start + step, self._height))
            products += linalg.gram(lines.flatten(1))
        return products

    @property
    def _pair_cost(self) -> int:
        """Of the inner product of two rows, from their tokens."""
        return self._tokens**2 * (self._width + self._left.shape[2:].numel())

    @property
    def _by_tokens(self) -> bool:
        return self._pair_cost < self.dim


class OuterSum(_Sum):
    """A linear layer's, or a convolution's, whose tokens are patches. `left` is (n, T, height)."""

    def _lines(self, left: Tensor, right: Tensor, start: int, stop: int) -> Tensor:
        return left[:, :, start:stop].mT.to(right.dtype) @ right

    def _left_products(self, first: Tensor, second: Tensor) -> Tensor:
        return first.double() @ second.double().mT

    def _left_peaks(self) -> Tensor:
        return self._left.abs().amax(2)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        total = self._full(self.dim, 0.0).view(self._height, -1)
        for left, right, chunk_weights in self._chunks(weights):
            total.addmm_(
                (left * chunk_weights[:, None, None].double()).flatten(0, 1).T, right.flatten(0, 1)
            )
        return total.flatten()

    def dots(self, vector: Tensor) -> Tensor:
        matrix = vector.double().view(self._height, -1)
        return torch.cat(
            [(right @ matrix.T).mul_(left).sum((1, 2)) for left, right in self._chunks()]
        )

    def _chunks(self, *beside: Tensor) -> Iterator[tuple[Tensor, ...]]:
        step = linalg.rows_per_chunk(self._tokens * self._width)
        splits = (tensor.split(step) for tensor in (self._left, self._right, *beside))
        return ((left, right.double(), *rest) for left, right, *rest in zip(*splits, strict=True))


class Lookups(_Sum):
    """An embedding's. `left` holds (n, T) ids, each for a vector with a single 1."""

    def _lines(self, left: Tensor, right: Tensor, start: int, stop: int) -> Tensor:
        lines = right.new_zeros(len(left), stop - start + 1, self._width)  # the last takes the rest
        places = (left - start).where((left >= start) & (left < stop), stop - start)
        data = torch.arange(len(left), device=self.device)[:, None]
        return lines.index_put_((data, places), right, accumulate=True)[:, :-1]

    def _left_products(self, first: Tensor, second: Tensor) -> Tensor:
        return first[:, :, None] == second[:, None, :]

    def _left_peaks(self) -> Tensor:
        return torch.ones_like(self._left, dtype=self.dtype)

    def weighted_sum(self, weights: Tensor) -> Tensor:
        terms = self._right * weights.double()[:, None, None]
        total = self._full(self.dim, 0.0).view(self._height, -1)
        return total.index_put_((self._left,), terms, accumulate=True).flatten()

    def dots(self, vector: Tensor) -> Tensor:
        return vector.double().view(self._height, -1)[self._left].mul_(self._right).sum((1, 2))
