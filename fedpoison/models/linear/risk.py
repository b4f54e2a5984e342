"""A linear model's excess risk on synthetic data."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fedpoison.data import Data
from fedpoison.data.synthetic.base import Synthetic
from fedpoison.models.base import Model
from fedpoison.models.linear.base import LinearModel


class Risk:
    """L(w) − L*: the expected loss on a new honest datum, less that of the best predictor.

    Autograd can follow it.
    """

    def __init__(self, data: Synthetic, model: LinearModel, device: torch.device) -> None:
        self._model, self._scores = model, data.score_distribution(device)
        self._labels, chances = data.outcomes(self._scores.true_scores)
        self._masses = (self._scores.masses[:, None] * chances).flatten()
        self.exact = self._scores.exact
        ideal = model.ideal_scores((self._labels * chances).sum(1))
        self._least = self._losses(ideal.nan_to_num(posinf=100, neginf=-100))

    @staticmethod
    def is_known(data: Data, model: Model) -> bool:
        """Whether the data's distribution and the best predictor are."""
        if not (isinstance(data, Synthetic) and isinstance(model, LinearModel)):
            return False
        return type(model).ideal_scores is not LinearModel.ideal_scores

    @classmethod
    def of(cls, data: Any, model: Any, device: torch.device) -> "Risk | None":
        return cls(data, model, device) if cls.is_known(data, model) else None

    def __call__(self, weights: Tensor) -> Tensor:
        return self._masses @ (self._losses(self._scores.scores(weights)) - self._least)

    def relative(self, weights: Tensor) -> Tensor:
        """As a share of the untrained model's."""
        return self(weights) / self._untrained

    @cached_property
    def _untrained(self) -> Tensor:
        excess = self(self._masses.new_zeros(1))
        return excess.where(excess > 1e-12, 1)  # labels that are pure noise leave nothing to learn

    def _losses(self, scores: Tensor) -> Tensor:
        each = scores[:, None].expand_as(self._labels).reshape(-1, 1)
        return self._model.losses(each, self._labels.flatten())
