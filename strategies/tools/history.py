"""A vector for each participant, kept from round to round."""

from collections.abc import Sequence

from torch import Tensor

History = dict[int, Tensor]  # by id. Neither it nor its vectors are ever changed


def updated(history: History, ids: Sequence[int], vectors: Tensor) -> History:
    """A history with these (n, d) vectors, which shares those of everyone else.

    A view keeps its whole matrix alive. So views are taken only when no older vector stays, and
    the memory held is then under twice that of the vectors.
    """
    replaces_all = history.keys() <= set(ids)
    kept = vectors if replaces_all else map(Tensor.clone, vectors)
    return history | dict(zip(ids, kept, strict=True))
