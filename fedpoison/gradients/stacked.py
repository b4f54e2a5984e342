"""Blocks of gradients, one under another."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from fedpoison.gradients.base import Gradients
from fedpoison.gradients.order import Parts


class Stacked(Gradients):
    """The rows of several blocks, each in its own form."""

    def __init__(self, blocks: Sequence[Gradients]) -> None:
        first = blocks[0]
        if any(
            (b.dim, b.dtype, b.device) != (first.dim, first.dtype, first.device) for b in blocks
        ):
            raise ValueError(f"blocks must share their width, dtype and device: {list(blocks)}")
        self._blocks = [block for block in blocks if len(block)] or [first]
        self._sizes = [len(block) for block in self._blocks]
        like = torch.empty(0, dtype=first.dtype, device=first.device)
        super().__init__(sum(self._sizes), first.dim, like)

    def dense(self) -> Tensor:
        return torch.cat([block.dense() for block in self._blocks])

    def row(self, index: int) -> Tensor:
        index = range(len(self))[index]
        for block in self._blocks:
            if index < len(block):
                break
            index -= len(block)
        return block.row(index)

    def select(self, index: Tensor) -> "Stacked":
        chosen = []
        for block, end in zip(self._blocks, accumulate(self._sizes), strict=True):
            start = end - len(block)
            inside = index[(index >= start) & (index < end)] - start
            chosen.append(block if len(inside) == len(block) else block.select(inside))
        return Stacked(chosen)

    def finite(self) -> Tensor:
        return torch.cat([block.finite() for block in self._blocks])

    def norms(self) -> Tensor:
        return torch.cat([block.norms() for block in self._blocks])

    def distances(self, point: Tensor) -> Tensor:
        return torch.cat([block.distances(point) for block in self._blocks])

    def weighted_sum(self, weights: Tensor) -> Tensor:
        shares = zip(self._blocks, weights.split(self._sizes), strict=True)
        return torch.stack([block.weighted_sum(share) for block, share in shares]).sum(0)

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
