"""Blocks of gradients, one under another."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, combinations

import torch
from torch import Tensor

from fedpoison.gradients import linalg
from fedpoison.gradients.base import Gradients
from fedpoison.gradients.forms.dense import Dense
from fedpoison.gradients.forms.repeated import Repeated
from fedpoison.gradients.order import Parts


class Stacked(Gradients):
    """The rows of several blocks, each in its own form.

    Examples:
        >>> from fedpoison.gradients import Dense, Repeated
        >>> Stacked([Dense(torch.eye(4)), Repeated(torch.ones(4), 2)]).shape
        (6, 4)
    """

    def __init__(self, blocks: Sequence[Gradients]) -> None:
        first = blocks[0]
        if len({(block.shape[1], block.dtype, block.device) for block in blocks}) > 1:
            raise ValueError(f"blocks must share their width, dtype and device: {list(blocks)}")
        self._blocks = [block for block in blocks if block.shape[0]] or [first]
        self._sizes = [block.shape[0] for block in self._blocks]
        super().__init__(sum(self._sizes), first.dim, first)

    def dense(self) -> Tensor:
        return torch.cat([block.dense() for block in self._blocks])

    def row(self, index: int) -> Tensor:
        block, place = self._located(index)
        return block.row(place)

    def _borrowed(self, index: int) -> Tensor:
        block, place = self._located(index)
        return block._borrowed(place)

    def _located(self, index: int) -> tuple[Gradients, int]:
        index = range(len(self))[index]
        for block in self._blocks:
            if index < len(block):
                break
            index -= len(block)
        return block, index

    def _select(self, index: Tensor) -> Gradients:
        if (index[1:] < index[:-1]).any():  # blocks cannot interleave
            distinct, places = index.unique(return_inverse=True)
            return Dense(self._select(distinct).dense()[places])
        chosen = []
        for block, end in zip(self._blocks, accumulate(self._sizes), strict=True):
            start = end - len(block)
            inside = index[(index >= start) & (index < end)] - start
            whole = len(inside) == len(block) and (inside[1:] > inside[:-1]).all()
            chosen.append(block if whole else block.select(inside))
        return Stacked(chosen)

    def finite(self) -> Tensor:
        return torch.cat([block.finite() for block in self._blocks])

    def _all_finite(self) -> bool:
        return all(block.all_finite() for block in self._blocks)

    def _zeroed(self) -> "Stacked":
        return Stacked([block.zeroed() for block in self._blocks])

    def norms(self) -> Tensor:
        return torch.cat([block.norms() for block in self._blocks])

    def distances(self, point: Tensor) -> Tensor:
        return torch.cat([block.distances(point) for block in self._blocks])

    def _rough_distances(self, point: Tensor, precision: float) -> Tensor:
        return torch.cat([block._rough_distances(point, precision) for block in self._blocks])

    def weighted_sum(self, weights: Tensor) -> Tensor:
        (first, first_weights), *others = zip(self._blocks, weights.split(self._sizes), strict=True)
        total = first.weighted_sum(first_weights)
        for block, share in others:
            block._add_to(total, share)
        return total

    def _clipped_sum(self, radius: float, share: float) -> tuple[Tensor, Tensor]:
        total, first = self._blocks[0]._clipped_sum(radius, share)
        others = [block._clipping(radius, share) for block in self._blocks[1:]]
        for block, weights in zip(self._blocks[1:], others, strict=True):
            block._add_to(total, weights)
        return total, torch.cat([first, *others])

    @cached_property
    def _mean(self) -> Tensor:
        """From the blocks' own, which an attack or a diagnostic may have asked for already."""
        if self.dtype == torch.float64:  # where only equal weights keep the sum in range
            return linalg.saturated(self.weighted_sum(self.equal_weights()))
        return reduce(Tensor.add_, (b._mean * (len(b) / len(self)) for b in self._blocks))

    def dots(self, vector: Tensor) -> Tensor:
        return torch.cat([block.dots(vector) for block in self._blocks])

    def _scaled(self, factors: Tensor) -> "Stacked":
        shares = zip(self._blocks, factors.split(self._sizes), strict=True)
        return Stacked([block.scaled(share) for block, share in shares])

    def coordinates(self, index: Tensor | slice) -> Tensor:
        return torch.cat([block.coordinates(index) for block in self._blocks])

    def mixed(self, weights: Tensor) -> Tensor:
        first, *others = self._blocks
        if not isinstance(first, Dense) or len(others) != 1:
            return super().mixed(weights)
        # The usual round: honest rows, which need not be copied, over the attackers'.
        extras, (ours, theirs) = others[0], weights.split(self._sizes, dim=1)
        if isinstance(extras, Repeated):
            extras, theirs = extras.select(torch.arange(1)), theirs.sum(1, keepdim=True)
        return first.mixed(torch.cat([ours, theirs], dim=1), extras.dense())

    def _pairwise(self) -> Tensor:
        return self._grid(lambda block: block._distances, _between)

    def _products(self, other: Gradients) -> Tensor:
        if other is not self:
            return torch.cat([block._products(other) for block in self._blocks])
        return self._grid(lambda block: block._gram, _products)

    def _grid(
        self,
        within: Callable[[Gradients], Tensor],
        between: Callable[[Gradients, Gradients], Tensor],
    ) -> Tensor:
        """A symmetric (n, n) matrix, from its blocks."""
        whole = torch.empty(len(self), len(self), dtype=torch.float64, device=self.device)
        grid = [band.split(self._sizes, dim=1) for band in whole.split(self._sizes)]
        for i, block in enumerate(self._blocks):
            grid[i][i].copy_(within(block))
        for (i, first), (j, second) in combinations(enumerate(self._blocks), 2):
            grid[j][i].copy_(grid[i][j].copy_(between(first, second)).T)
        return whole

    @property
    def _gram_passes(self) -> float:  # type: ignore[override]
        largest, *others = sorted(self._blocks, key=_distinct, reverse=True)
        return largest._gram_passes + sum(min(_distinct(b), b._gram_passes) for b in others)

    @property
    def _edges(self) -> Sequence[int]:  # type: ignore[override]
        return sorted({edge for block in self._blocks for edge in block._edges})

    def _parts(self) -> Parts:
        return self._span(0, self.dim)

    def _span(self, start: int, stop: int) -> Parts:
        # The kernels take one outer product, so the largest stays factored.
        largest, *others = sorted(self._blocks, key=len, reverse=True)
        parts = largest._span(start, stop)
        for block in others:
            more = block._span(start, stop)
            if more.outer is not None and parts.outer is not None:
                more = Parts(blocks=[(block.coordinates(slice(start, stop)), 1)])
            parts = Parts(blocks=parts.blocks + more.blocks, outer=parts.outer or more.outer)
        return parts


def _distinct(block: Gradients) -> int:
    return 1 if isinstance(block, Repeated) else len(block)


def _products(first: Gradients, second: Gradients) -> Tensor:
    """The block with fewer distinct rows is the one that may be written out."""
    few, many = sorted((first, second), key=_distinct)
    products = few._products(many).T if isinstance(few, Repeated) else many._products(few)
    return products if many is first else products.T


def _between(first: Gradients, second: Gradients) -> Tensor:
    """Distances from each row of one block to each of another."""
    if _distinct(first) < _distinct(second):
        return _between(second, first).T
    columns = [first.distances(second.row(index)) for index in range(_distinct(second))]
    return torch.stack(columns, dim=1).expand(len(first), len(second))
