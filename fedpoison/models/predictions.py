"""How well a model's scores fit some labels, datum by datum."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Predictions:
    """Each datum's loss and, for a classifier, how many of its `counts` labels were predicted."""

    losses: Tensor
    hits: Tensor | None = None
    counts: Tensor | None = None  # None where each datum has one label, and it counts

    @classmethod
    def joined(cls, parts: Iterable["Predictions"]) -> "Predictions":
        first, *others = parts
        if not others:
            return first
        columns = zip(*(vars(part).values() for part in (first, *others)), strict=True)
        losses, hits, counts = (
            None if column[0] is None else torch.cat(column) for column in columns
        )
        assert losses is not None
        return cls(losses, hits, counts)

    def loss(self) -> Tensor:
        """The mean over the data that have a label which counts."""
        if self.counts is None:
            return self.losses.mean(dtype=torch.float64)
        labelled = self.counts > 0
        return self.losses.where(labelled, 0).sum(dtype=torch.float64) / labelled.sum()

    def accuracy(self) -> Tensor:
        assert self.hits is not None
        return self.hits.sum().double() / (
            len(self.hits) if self.counts is None else self.counts.sum()
        )


def predicted(scores: Tensor, even_odds: float = 0.0) -> Tensor:
    """Classes, from scores whose last axis has one for each class, or one alone for two."""
    return scores[..., 0] > even_odds if scores.shape[-1] == 1 else scores.argmax(-1)
