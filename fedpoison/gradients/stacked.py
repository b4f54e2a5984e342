"""Blocks of gradients, one under another."""

from collections.abc import Sequence
from itertools import accumulate, combinations

import torch
from torch import Tensor

from fedpoison.gradients.base import Gradients
from fedpoison.gradients.dense import Dense
from fedpoison.gradients.order import Parts
from fedpoison.gradients.repeated import Repeated


class Stacked(Gradients):
    """The rows of several blocks, each in its own form."""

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
        index = range(len(self))[index]
        for block in self._blocks:
            if index < len(block):
                break
            index -= len(block)
        return block.row(index)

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

    def weighted_sum(self, weights: Tensor) -> Tensor:
        shares = zip(self._blocks, weights.split(self._sizes), strict=True)
        return torch.stack([block.weighted_sum(share) for block, share in shares]).sum(0)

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
        extras, (own, theirs) = others[0], weights.split(self._sizes, dim=1)
        if isinstance(extras, Repeated):
            extras, theirs = extras.select(torch.arange(1)), theirs.sum(1, keepdim=True)
        return first.mixed(torch.cat([own, theirs], dim=1), extras.dense())

    def _pairwise(self) -> Tensor:
        grid = [[block._distances for _ in self._blocks] for block in self._blocks]
        for (i, first), (j, second) in combinations(enumerate(self._blocks), 2):
            grid[i][j] = _between(first, second)
            grid[j][i] = grid[i][j].T
        return torch.cat([torch.cat(row, dim=1) for row in grid])

    def _parts(self) -> Parts:
        # The kernels take one outer product, so the largest stays factored.
        largest, *others = sorted(self._blocks, key=len, reverse=True)
        parts = largest._parts()
        for block in others:
            more = block._parts()
            if more.outer is not None and parts.outer is not None:
                more = Parts(blocks=[(block.dense(), 1)])
            parts = Parts(blocks=parts.blocks + more.blocks, outer=parts.outer or more.outer)
        return parts


def _between(first: Gradients, second: Gradients) -> Tensor:
    """Distances from each row of one block to each of another."""
    distinct = [1 if isinstance(block, Repeated) else len(block) for block in (first, second)]
    if distinct[0] < distinct[1]:
        return _between(second, first).T
    columns = [first.distances(second.row(index)) for index in range(distinct[1])]
    return torch.stack(columns, dim=1).expand(len(first), len(second))
