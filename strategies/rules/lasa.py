from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from fedpoison.gradients import Dense, Gradients, linalg
from fedpoison.gradients.magnitudes import balanced
from fedpoison.settings import NonNegative, Positive
from fedpoison.strategies.context import Context, Needs
from fedpoison.strategies.rule import Aggregate, Claims, Rule
from fedpoison.strategies.tools.requirements import given
from fedpoison.strategies.tools.screening import shares_among, typical
from fedpoison.support.backends import backend


class LASA(Rule):
    """Clip and sparsify the rows, then average each layer over the rows that are typical in it.

    Rows are clipped to the median norm, and lose the smallest `sparsity` of their weights. A row
    is typical in a layer if its norm and its balance of signs are within so many deviations of
    their medians. If none is, all count. Xu et al., 2025.
    """

    name = "lasa"
    _rejects_rows = True
    needs = Needs.MODEL
    claims = Claims.BOUNDED
    same_each_round = True
    _writes_rows_out = True
    sparsity: Annotated[NonNegative, Field(lt=1)] = 0.3
    norm_deviations: Positive = 1.0
    sign_deviations: Positive = 1.0

    def aggregate(self, gradients: Gradients, state: Any, context: Context) -> Aggregate:
        shapes, scaled = given(context.shapes, self, context), balanced(gradients)
        clipping = scaled.clipping(scaled.lengths.median())
        rows = scaled.rows.dense()
        layers = {
            name: rows[:, span] for name, span in context.layers.items() if rows[0, span].numel()
        }
        if self.sparsity and (matrices := [layers[k] for k in layers if len(shapes[k]) > 1]):
            self._sparsify(matrices)
        means, shares = [], torch.zeros_like(clipping)
        for layer in map(Dense, layers.values()):
            kept = self._typical(layer, clipping)
            kept |= ~kept.any()
            means.append(layer.weighted_sum(clipping * shares_among(kept)))
            shares += shares_among(kept) * (layer.dim / gradients.dim)
        vector = linalg.saturated(torch.cat(means))
        return Aggregate(vector, rejected=shares == 0, _shares=lambda: shares)

    def _sparsify(self, matrices: list[Tensor]) -> None:
        """In place. As in the authors' code, whatever equals the last weight to keep goes too."""
        for pieces in zip(*matrices, strict=True):
            sizes = torch.cat(pieces).abs_()
            keep = max(1, int(len(sizes) * (1 - self.sparsity)))
            cut = backend(sizes).kth_least(sizes, len(sizes) - keep + 1)
            for piece in pieces:
                piece.masked_fill_(piece.abs() <= cut, 0)

    def _typical(self, layer: Gradients, clipping: Tensor) -> Tensor:
        norms = layer.norms() * (clipping / linalg.power_of_two(clipping.max()))
        positive, _, negative = layer.sign_counts().T
        balance = (positive - negative) / (positive + negative).clamp(min=1)
        return typical(norms, self.norm_deviations) & typical(balance, self.sign_deviations)
